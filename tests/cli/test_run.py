import json
import shutil
import signal

import pytest
from cli.tenants import greet, status_of

unsanitized = pytest.mark.unsanitized


def environment_under(lab, *flags, **options):
    lines = lab.vacate("run", *flags, "env", "-0", **options).stdout.split("\0")
    return dict(line.split("=", 1) for line in lines if line)


def test_the_server_keeps_the_pid_and_is_under_the_shim(lab):
    server = lab.start(lab.command, "run", "--", lab.program("cli/tenant"), shim=False)
    greet(server, "start_cuda", "plain 8")
    assert server.own_pid == server.pid
    assert status_of(lab, server.pid)["totals"]["live_bytes"] == 8 << 20


@unsanitized
def test_status_signals_and_arguments_are_the_servers(lab):
    lab.vacate("run", "--", "sh", "-c", "exit 42", status=42)
    lab.vacate("run", "--", "sh", "-c", "kill -BUS $$", status=-signal.SIGBUS)
    assert (
        lab.vacate("run", "printf", "[%s]", "--help", "--", "", "--keep").stdout == "[--help][--][][--keep]"
    )


@unsanitized
def test_every_option_is_a_flag(lab):
    flags = json.loads(lab.vacate("describe").stdout)[0]["flags"]
    values = {flag["variable"]: flag["default"] or "/somewhere" for flag in flags}
    words = [f"--{flag['name']}={values[flag['variable']]}" for flag in flags]
    assert environment_under(lab, *words, "--").items() >= values.items()


@unsanitized
@pytest.mark.parametrize(
    ("flags", "value"),
    [
        (["--fast-sleep"], "yes"),
        (["--fast-sleep", "--"], "yes"),
        (["--fast-sleep=off"], "off"),
        (["--fast-sleep", "no", "--"], "no"),
        (["--fast-sleep=no", "--keep", "1.5 GiB", "--fast-sleep"], "yes"),
    ],
)
def test_a_yes_no_flag_needs_no_value(lab, flags, value):
    assert environment_under(lab, *flags, env={"VACATE_FAST_SLEEP": "0"})["VACATE_FAST_SLEEP"] == value


@unsanitized
def test_a_program_named_like_an_answer_is_run(lab):
    lab.vacate("run", "--fast-sleep", "false", status=1)


@unsanitized
def test_paths_become_absolute_but_keywords_stay(lab):
    seen = environment_under(lab, "--report", "out/%p.json", "--dir=none", "--suppressions", "/etc/x")
    assert seen["VACATE_REPORT"] == f"{lab.folder}/out/%p.json"
    assert seen["VACATE_DIR"] == f"{lab.folder}/none"
    assert seen["VACATE_SUPPRESSIONS"] == "/etc/x"
    for keyword in ("none", "stderr"):
        assert environment_under(lab, "--report", keyword)["VACATE_REPORT"] == keyword


@unsanitized
def test_the_shim_joins_other_preloads_once(lab):
    assert environment_under(lab)["LD_PRELOAD"] == str(lab.shim)
    nested = environment_under(lab, lab.command, "run", env={"LD_PRELOAD": "libm.so.6"})
    assert nested["LD_PRELOAD"] == f"libm.so.6:{lab.shim}"


@unsanitized
def test_the_shim_is_found_through_a_link_to_the_command(lab):
    (lab.folder / "link").symlink_to(lab.command)
    lab.command = lab.folder / "link"
    assert environment_under(lab)["LD_PRELOAD"] == str(lab.shim)


def test_programs_that_cannot_run_exit_as_in_a_shell(lab):
    assert "no-such-server: command not found" in lab.vacate("run", "no-such-server", status=127).stderr
    assert "No such file" in lab.vacate("run", "./absent", status=127).stderr
    (lab.folder / "data").touch()
    assert "Permission denied" in lab.vacate("run", "./data", status=126).stderr


def test_a_shim_that_cannot_be_preloaded_stops_the_run(lab):
    folder = lab.folder / "with space"
    folder.mkdir()
    command = shutil.copy(lab.command, folder)
    assert "nor beside the command" in lab.run(command, "run", "true", shim=False, status=1).stderr
    shutil.copy(lab.shim, folder)
    assert "a space or a colon" in lab.run(command, "run", "true", shim=False, status=1).stderr
