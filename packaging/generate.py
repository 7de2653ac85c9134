"""Fill a template with the subcommands and options that the command describes.

Usage: generate.py VACATE manual|completion|options TEMPLATE

The result goes to stdout. For `options` the template is docs/options.md itself.
"""

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import TypedDict


class Flag(TypedDict):
    name: str
    letter: str
    value: str
    value_optional: bool
    help: str
    variable: str
    default: str


class Command(TypedDict):
    name: str
    operands: str
    summary: str
    flags: list[Flag]


def sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


def scdoc_text(text: str) -> str:
    return re.sub(r"([\\*_])", r"\\\1", text)


def manual_flag(flag: Flag, indent: str) -> str:
    head = (f"*-{flag['letter']}*, " if flag["letter"] else "") + f"*--{flag['name']}*"
    if flag["value"]:
        head += f"[=_{flag['value']}_]" if flag["value_optional"] else f" _{flag['value']}_"
    if flag["variable"]:
        head += f", *{scdoc_text(flag['variable'])}*"
    default = f" (default: {flag['default']})" if flag["default"] else ""
    return f"{indent}{head}\n{indent}\t{scdoc_text(flag['help'] + default)}\n\n"


def options_of(commands: list[Command]) -> list[Flag]:
    return [flag for command in commands for flag in command["flags"] if flag["variable"]]


def manual(commands: list[Command], template: str) -> str:
    listing = ""
    for command in commands:
        listing += (
            f"*{command['name']}* {command['operands']}\n\t{scdoc_text(sentence(command['summary']))}\n\n"
        )
        listing += "".join(manual_flag(flag, "\t") for flag in command["flags"] if not flag["variable"])
    options = "".join(manual_flag(flag, "") for flag in options_of(commands))
    return template.replace("@SUBCOMMANDS@\n\n", listing).replace("@OPTIONS@\n\n", options)


def completion(commands: list[Command], template: str) -> str:
    operands = " ".join(f"[{command['name']}]='{command['operands']}'" for command in commands)
    flags = " ".join(
        f"['{command['name']} {spelling}']='{'?' if flag['value_optional'] else ''}{flag['value']}'"
        for command in commands
        for flag in command["flags"]
        for spelling in [f"--{flag['name']}", *(f"-{letter}" for letter in flag["letter"])]
    )
    return template.replace("operands=()", f"operands=({operands})").replace("flags=()", f"flags=({flags})")


def options(commands: list[Command], page: str) -> str:
    table = "| Variable | Flag of `vacate run` | Default | Meaning |\n|---|---|---|---|\n"
    for flag in options_of(commands):
        value = f"[={flag['value']}]" if flag["value_optional"] else f" {flag['value']}"
        cells = [
            f"`{flag['variable']}`",
            f"`--{flag['name']}{value}`",
            flag["default"] or "unset",
            flag["help"],
        ]
        table += "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |\n"
    filled, count = re.subn(r"(?m)^\| Variable .*\n(\|.*\n)*", lambda _: table, page, count=1)
    if not count:
        sys.exit("the page has no table whose first column is Variable")
    return filled


def main(vacate: str, kind: str, template: str) -> None:
    described = subprocess.run([Path(vacate).resolve(), "describe"], stdout=subprocess.PIPE, check=True)
    fill = {"manual": manual, "completion": completion, "options": options}[kind]
    sys.stdout.write(fill(json.loads(described.stdout), Path(template).read_text()))


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
