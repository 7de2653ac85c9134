"""Options, markers and fixtures for every test. See docs/testing.md."""

import os
import re
import signal
from collections import Counter
from pathlib import Path

import pytest
from harness import ROOT, Lab, gpu_lists_pids, sanitizers_of

# No installing can change these.
LACKS_HARDWARE = re.compile(r"needs (\d+ CPUs|two GPUs)")
RUNS_ELSEWHERE = pytest.StashKey()

outcomes = {}


def pytest_addoption(parser):
    parser.addoption(
        "--build", default=str(ROOT / "build"), help="Meson build folder, made with -Dtests=true"
    )
    parser.addoption("--driver", choices=["sim", "gpu"], default="sim", help="the CUDA driver to test on")


def build_folder(config):
    return Path(config.getoption("--build")).resolve()


def pytest_sessionstart(session):
    if not (build_folder(session.config) / "tests").is_dir():
        raise pytest.UsageError(f"no tests are built in {build_folder(session.config)}: run scripts/build")
    # A shell's background job ignores SIGINT, and so would every server that a test interrupts.
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(config, items):
    on_gpu = config.getoption("--driver") == "gpu"
    skips = [
        ("sim_only", on_gpu, "needs the simulated driver"),
        ("gpu_only", not on_gpu, "needs a GPU: run scripts/test --gpu"),
        ("unsanitized", sanitizers_of(build_folder(config)), "runs a program built without the sanitizer"),
    ]
    for item in items:
        if on_gpu and item.get_closest_marker("own_memory") and not gpu_lists_pids():
            item.add_marker(pytest.mark.exclusive)
        for marker, applies, reason in skips:
            if applies and item.get_closest_marker(marker):
                item.add_marker(pytest.mark.skip(reason=reason), append=False)
                item.stash[RUNS_ELSEWHERE] = True


def forbid_skip(report):
    """In CI everything is installed, so a skip would hide that a test no longer runs."""
    if report.skipped and os.environ.get("CI") and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        if not LACKS_HARDWARE.search(reason):
            report.outcome, report.longrepr = "failed", f"a skip is a failure in CI. {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    report = yield
    return report if RUNS_ELSEWHERE in item.stash else forbid_skip(report)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return forbid_skip((yield))


def pytest_report_header(config):
    build = build_folder(config)
    driver = config.getoption("--driver")
    return f"driver: {driver}, build: {build}, sanitizers: {sanitizers_of(build) or 'none'}"


def pytest_runtest_logreport(report):
    # A test counts once, and as failed if its set-up or its clean-up failed.
    if report.when == "call" or not report.passed:
        outcomes[report.nodeid] = report.outcome


def pytest_collectreport(report):
    if not report.passed:
        outcomes[report.nodeid] = report.outcome


def pytest_terminal_summary(terminalreporter):
    for outcome in ("passed", "failed"):
        for report in terminalreporter.getreports(outcome):
            for line in report.capstdout.splitlines() if report.when == "call" else []:
                if line.startswith("FIGURE"):
                    terminalreporter.write_line(line)


def pytest_unconfigure(config):
    if outcomes and not hasattr(config, "workerinput"):
        counts = Counter(outcomes.values())
        skipped = f", {counts['skipped']} skipped" if counts["skipped"] else ""
        print(f"{counts['passed']} passed, {counts['failed']} failed{skipped}")


@pytest.fixture(scope="session")
def build(pytestconfig):
    return build_folder(pytestconfig)


@pytest.fixture
def lab(pytestconfig, build):
    lab = Lab(build, on_gpu=pytestconfig.getoption("--driver") == "gpu")
    yield lab
    lab.close()
