"""Starting the Python programs of this folder."""

import ast
import shutil
import sys
from pathlib import Path

import pytest
from python.interpreters import VERSIONS, find

HERE = Path(__file__).resolve().parent
# Distributions link the interpreter statically, strip it, and rearrange it by a profile.
every_version = pytest.mark.parametrize("version", [*VERSIONS, "system"])


def start(lab, script, *args, version=None, env=None, under=(), **options):
    """The stand-ins are installed as packages are, and the script is the user's code."""
    interpreter = {None: sys.executable, "system": "/usr/bin/python3"}.get(version) or find(version)
    if not interpreter or not Path(interpreter).exists():
        pytest.skip(f"needs Python {version}: see tests/python/interpreters.py")
    packages = lab.folder / "site-packages"
    if not packages.exists():
        for name in ("torch", "cupy"):
            (packages / name).mkdir(parents=True)
            shutil.copy(HERE / f"stand_ins/{name}.py", packages / name / "__init__.py")
        shutil.copy(lab.program("python/libextension.so"), packages / "cupy/memory.so")
    env = {"TEST_LIBRARIES": lab.program("python/"), "PYTHONPATH": packages, "PYTHONUTF8": 1} | (env or {})
    return lab.start(*under, interpreter, "-B", HERE / script, *args, env=env, **options)


def start_app(lab, *statements, **options):
    app = start(lab, "app.py", **options)
    for statement in statements:
        run(app, statement)
    return app


def run(app, statement):
    """Have app.py run it. Returns the value of an expression."""
    app.send(statement)
    return ast.literal_eval(app.wait_stdout("^= (.*)")[1])


def place_of(function, marker=None, script=HERE / "app.py"):
    lines = script.read_text().splitlines()
    (number,) = (n for n, line in enumerate(lines, 1) if line.endswith(f"# line of {marker or function}"))
    return f"{function} at {script.name}:{number}"
