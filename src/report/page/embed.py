"""Joins the page's files into one document, and writes it as two C strings: before and after the report."""

import sys
from pathlib import Path


def as_array(name: str, text: str) -> str:
    return f"static const unsigned char {name}[] = {{{', '.join(map(str, text.encode()))}, 0}};\n"


def main(template: str, parts: list[str], output: str) -> None:
    page = Path(template).read_text(encoding="utf-8")
    for part in map(Path, parts):
        page = page.replace(f"/* {part.name} */", part.read_text(encoding="utf-8"))
    before, after = page.split("@REPORT@")
    Path(output).write_text(as_array("page_before_report", before) + as_array("page_after_report", after))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:-1], sys.argv[-1])
