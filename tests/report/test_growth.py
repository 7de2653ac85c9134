"""From "memory is climbing" to the guilty function, with `mark` and `report --since`."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from harness import MIB
from report.reporting import HERE, json_report, line_of, need

LEAKS = pytest.mark.parametrize(
    ("size", "requests"), [(MIB, 40), (256, 16 * MIB // 256)], ids=["1MiB", "256B"]
)


def assert_blamed_first(lab, program, source, size, requests):
    server = lab.start(program, size)
    # Enough to use up the first blocks of a process, which all get a stack.
    assert server.ask(10 if size == MIB else 3000) == "served"
    lab.vacate("mark", server.pid, "warm")
    assert server.ask(requests, timeout=150) == "served"

    first = json_report(lab, server.pid, "--since", "warm")["sites"][0]
    line = line_of("remember_prompt", source)
    assert re.fullmatch(rf"\S*engine::Session\S*::remember_prompt at {source}:{line}", first["headline"])
    assert first["estimated"] == (size < MIB)
    assert first["gained_bytes"] == pytest.approx(size * requests, rel=0.3 * first["estimated"])
    text = lab.vacate("report", server.pid, "--since", "warm").stdout
    assert re.search(r"> (.*)", text)[1] == first["headline"]


@LEAKS
def test_cpp(lab, size, requests):
    assert_blamed_first(lab, "report/churn", "churn.cpp", size, requests)


@LEAKS
@pytest.mark.unsanitized
@pytest.mark.parametrize("flags", [[], ["-Csymbol-mangling-version=v0"]], ids=["legacy", "v0"])
def test_rust(lab, flags, size, requests):
    need("rustc")
    subprocess.run(
        [
            "rustc",
            "--edition=2021",
            "-Dwarnings",
            "-g",
            "-O",
            *flags,
            HERE / "churn.rs",
            "-o",
            lab.folder / "churn",
        ],
        check=True,
    )
    assert_blamed_first(lab, lab.folder / "churn", "churn.rs", size, requests)


@pytest.mark.gpu_only
def test_leaked_cublas_handles(lab):
    found = [path for folder in sys.path for path in Path(folder).glob("nvidia/*/lib/libcublas.so.1?")]
    found += Path("/usr/local").glob("cuda*/lib64/libcublas.so.1?")
    if not found:
        pytest.skip("needs cuBLAS")
    server = lab.start("report/cublas_handles", found[0])
    assert server.ask("") == "status 0"
    lab.vacate("mark", server.pid, "warm")
    for _ in range(8):
        assert server.ask("") == "status 0"
    result = json_report(lab, server.pid, "--since", "warm")
    first = result["sites"][0]
    assert first["headline"].startswith("cublasCreate"), first
    assert "reload_model" in [frame["function"] for frame in first["frames"]]
    assert first["gained_bytes"] >= MIB and first["gained_blocks"] % 8 == 0
    print(f"FIGURE a leaked cuBLAS handle holds {result['since']['gained_bytes'] // 8} bytes")
