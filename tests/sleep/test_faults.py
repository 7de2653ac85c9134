"""A failure of each driver call of a sleep and of a wake, in turn."""

import os

import pytest
from harness import wait_until
from share.members import MODEL, PATIENCE, Member
from sleep.sleepers import SETTINGS
from tracking.helpers import logged

pytestmark = [pytest.mark.sim_only, pytest.mark.timeout(600)]

MOST_CALLS = 500
CHECKPOINT_CALLS = {
    "sleep": {"cuCheckpointProcessLock", "cuCheckpointProcessCheckpoint"},
    "wake": {"cuCheckpointProcessRestore", "cuCheckpointProcessUnlock"},
}
MOVING_CALLS = {
    "sleep": {"cuMemcpyDtoHAsync_v2", "cuStreamSynchronize", "cuMemUnmap", "cuMemRelease"},
    "wake": {"cuMemCreate", "cuMemMap", "cuMemSetAccess", "cuMemcpyHtoDAsync_v2", "cuStreamSynchronize"},
}
CALLS_BEFORE_COPYING = {"cuCtxRecordEvent", "cuMemGetInfo_v2", "cuMemGetAccess"}
NARROW_SCOPES = {"copiers": {"cuCtxSetCurrent"}, "copies": {"cuMemcpyDtoHAsync_v2"}}


def fail_each_call(lab, setting, step, kind, *scope):
    """Return the calls whose failure the server did not survive. The program checks the data."""
    hit, fatal = set(), set()
    env = SETTINGS[setting] | {"VACATE_REPORT": "none"}

    def fail(which):
        process = lab.run("sleep/faults", step, kind, which, *scope, env=env)
        call, outcome = process.stdout.split()
        assert len(logged(process, "warning.*beyond repair")) == (outcome == "lost"), process
        hit.add(call)
        if outcome == "lost":
            fatal.add(call)
        return call

    assert any(fail(nth) == "nothing" for nth in range(1, MOST_CALLS)), f"a {step} makes too many calls"
    required = set().union(*(NARROW_SCOPES.get(name, ()) for name in scope))
    is_wide = not required
    if is_wide and setting != "keep":
        required |= CHECKPOINT_CALLS[step]
    if is_wide and setting != "plain":
        required |= MOVING_CALLS[step]
    # The worker's other duties shift the count in some runs, so a call can be passed over.
    for call in required - hit:
        assert fail(call.removesuffix("_v2")) == call
    return fatal


@pytest.mark.parametrize("step", ["sleep", "wake"])
@pytest.mark.parametrize("setting", SETTINGS)
def test_one_failure_is_survived(lab, setting, step):
    assert not fail_each_call(lab, setting, step, "once")


@pytest.mark.concurrent
@pytest.mark.parametrize("step", ["sleep", "wake"])
def test_one_failure_on_another_copy_thread_is_survived(lab, step):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs 2 CPUs")
    assert not fail_each_call(lab, "fast", step, "once", "copiers")


@pytest.mark.parametrize("setting", SETTINGS)
def test_a_sleep_that_keeps_failing_is_harmless_until_memory_is_packed_or_has_left(lab, setting):
    assert not fail_each_call(lab, setting, "sleep", "repeating") & CALLS_BEFORE_COPYING


@pytest.mark.parametrize("setting", ["fast", "keep"])
def test_nothing_is_unmapped_before_all_copies_are_good(lab, setting):
    fatal = fail_each_call(lab, setting, "sleep", "repeating", "unpacked")
    assert not fatal & {"cuMemcpyDtoHAsync_v2", *CALLS_BEFORE_COPYING}


@pytest.mark.parametrize("setting", ["fast", "keep"])
def test_packed_memory_survives_copies_that_keep_failing(lab, setting):
    assert not fail_each_call(lab, setting, "sleep", "repeating", "copies")


@pytest.mark.parametrize("setting", [pytest.param("plain", marks=pytest.mark.concurrent), "fast", "keep"])
def test_a_wake_that_keeps_failing_says_so_once_and_calls_fail(lab, setting):
    fatal = fail_each_call(lab, setting, "wake", "repeating")
    assert ("cuCheckpointProcessRestore" if setting == "plain" else "cuMemcpyHtoDAsync_v2") in fatal


@pytest.mark.parametrize("step", ["sleep", "wake"])
def test_with_contexts_kept_a_lack_of_room_is_never_fatal(lab, step):
    assert not fail_each_call(lab, "keep", step, "no-room")


@pytest.mark.parametrize("sleep_by", ["command", "idleness"])
def test_a_server_gives_back_the_context_of_a_wake_that_was_given_up(lab, sleep_by):
    idle_sleep = "1h" if sleep_by == "command" else "500ms"
    # The first such call is the sleep's, which tries whether a restore can wait.
    no_memory = {"SIM_FAULT": "call=cuMemCreate,thread=vacate,nth=2,repeat=1,error=2"}
    server = Member(lab, MODEL, share="no", idle_sleep=idle_sleep, env=no_memory)
    lab.vacate("sleep", server.pid)
    assert not server.has_context()
    waker = lab.start(lab.command, "wake", server.pid, "--timeout", "3s", shim=False)
    wait_until(server.has_context, "the restore", PATIENCE)
    waker.wait_stderr("failed")
    wait_until(lambda: server.status()["phase"] == "asleep", "it to be given up", PATIENCE)
    if sleep_by == "command":
        lab.vacate("sleep", server.pid)
    wait_until(lambda: not server.has_context(), "the context to leave again", PATIENCE)
