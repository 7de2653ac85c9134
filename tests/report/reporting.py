"""What the tests of reports share."""

import json
import shutil
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent


def json_report(lab, target, *flags):
    return json.loads(lab.vacate("report", target, "--json", *flags).stdout)


def line_of(function, source="workload.c"):
    lines = (HERE / source).read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if line.endswith(f"// line of {function}"))


def place_of(function):
    return f"{function} at workload.c:{line_of(function)}"


def need(program):
    if not shutil.which(program):
        pytest.skip(f"needs {program}")


def start_leaking(lab, program="report/workload", **options):
    server = lab.start(program, "leaks", **options)
    assert server.ask("").endswith("ok")
    return server
