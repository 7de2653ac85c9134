"""A program outside vacate takes the room in the middle of a restore, or of a checkpoint."""

import os
import random
import signal
import time

import pytest
from harness import wait_until
from sleep.sleepers import FAST, work
from tracking.helpers import PROMPTLY, expect, figure, logged, status_of

pytestmark = pytest.mark.exclusive

AT_ZERO = "0 B still held"
WAITS = "room that was taken in the middle of its restore"
WAITED, LOST = "the restore waited", "warning: the wake failed beyond repair"
WAKES = int(os.environ.get("STRUCK_WAKES", "300"))
SERVERS = int(os.environ.get("STRUCK_SERVERS", "6"))


def start(lab, program, *args, **options):
    process = lab.start(f"sleep/{program}", *args, **options)
    process.wait_stdout("ready")
    return process


def start_striker(lab, spare_mib=1024):
    return start(lab, "striker", spare_mib, shim=False)


def sleep_all(*servers):
    for server in servers:
        server.send("sleep")
    for server in servers:
        assert server.read_line().endswith(AT_ZERO)


def fill_in_the_middle(server, striker, command, moment="before"):
    expect(server, f"stop {moment} a request", "ok")
    expect(server, command, "stopped")
    expect(striker, "fill 0", "ok")
    server.send("go on")


def waiting_for(lab, server):
    return status_of(lab, server.pid)["sleep"]["waiting_for"] or ""


def start_waiting_server(lab, moment="before", env=FAST):
    server = start(lab, "interrupted", env=env)
    sleep_all(server)
    striker = start_striker(lab)
    fill_in_the_middle(server, striker, "work", moment)
    wait_until(lambda: WAITS in waiting_for(lab, server), "a restore that waits", PROMPTLY)
    return server, striker


@pytest.mark.concurrent
@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("env", [{}, FAST], ids=["plain", "fast"])
def test_it_goes_on_when_the_room_is_back(lab, moment, env):
    server, striker = start_waiting_server(lab, moment, env)
    expect(striker, "empty", "ok")
    assert server.read_line() == "done"
    expect(server, "expect no diversion", "ok")
    sleep_all(server)
    work(server)
    assert len(logged(server.finish(), WAITED)) == 1


@pytest.mark.sim_only
def test_it_waits_for_the_channels_of_a_second_gpu(lab):
    two_gpus = {"SIM_DEVICES": 2}
    server = start(lab, "interrupted", env=two_gpus)
    expect(server, "stop only on a second GPU", "ok")
    sleep_all(server)
    striker = start(lab, "striker", 1024, 1, shim=False, env=two_gpus)
    fill_in_the_middle(server, striker, "work", "after")
    wait_until(lambda: WAITS in waiting_for(lab, server), "a restore that waits", PROMPTLY)
    expect(striker, "empty", "ok")
    assert server.read_line() == "done"


def test_without_the_wait_the_server_is_lost(lab):
    server = start(lab, "interrupted", env=FAST)
    sleep_all(server)
    expect(server, "take the wait out", "ok")
    striker = start_striker(lab)
    fill_in_the_middle(server, striker, "work")
    server.wait_stderr("CUDA_ERROR_OUT_OF_MEMORY", PROMPTLY)
    expect(striker, "empty", "ok")
    wait_until(lambda: logged(server, LOST), "the loss", PROMPTLY)


def test_a_long_wait_answers_the_command_and_then_ends_well(lab):
    server, striker = start_waiting_server(lab)
    end = time.monotonic() + float(os.environ.get("RESTORE_WAIT_SECONDS", 60 if lab.on_gpu else 1))
    while time.monotonic() < end:
        status = status_of(lab, server.pid)
        assert (status["state"], status["phase"]) == ("waking", "waiting_for_room")
        assert WAITS in " ".join(
            lab.vacate("wake", server.pid, "--timeout", "300ms", status=1).stderr.split()
        )
        lab.vacate("mark", server.pid, "waiting", timeout=PROMPTLY)
    expect(striker, "empty", "ok")
    assert server.read_line() == "done"
    server.finish()


def test_a_restore_that_nobody_waits_for_is_finished(lab):
    server = start(lab, "interrupted", env=FAST)
    sleep_all(server)
    striker = start_striker(lab)
    expect(server, "stop before a request", "ok")
    request = lab.start(lab.command, "wake", server.pid, "--timeout", "100ms", shim=False)
    assert server.read_line() == "stopped"
    expect(striker, "fill 0", "ok")
    server.send("go on")
    request.finish(1, PROMPTLY)
    # With only a part of the room back, the restore would end, and the server would rightly stay asleep.
    server.send_signal(signal.SIGSTOP)
    expect(striker, "empty", "ok")
    server.send_signal(signal.SIGCONT)
    wait_until(lambda: status_of(lab, server.pid)["state"] == "awake", "the end of the wake", PROMPTLY)
    work(server)


@pytest.mark.parametrize("ending", [None, signal.SIGTERM, signal.SIGKILL], ids=["exit", "term", "kill"])
def test_its_process_can_end_meanwhile(lab, ending):
    server, _ = start_waiting_server(lab)
    if ending:
        server.send_signal(ending)
    server.finish(-ending if ending else 0, PROMPTLY)


@pytest.mark.sim_only
def test_a_request_on_a_thread_of_the_servers_is_not_held(lab):
    server, _ = start_waiting_server(lab)
    assert server.ask("make a request", PROMPTLY) == "refused"


def test_a_checkpoint_waits_too(lab):
    server, striker = start(lab, "interrupted"), start_striker(lab)
    fill_in_the_middle(server, striker, "sleep")
    time.sleep(0.3)
    assert status_of(lab, server.pid)["phase"] == "falling_asleep"
    expect(striker, "empty", "ok")
    assert server.read_line().endswith(AT_ZERO)
    work(server)


def test_but_not_for_ever(lab):
    server, striker = start(lab, "interrupted"), start_striker(lab)
    fill_in_the_middle(server, striker, "sleep")
    assert "checkpoint ran out of memory" in server.read_line(PROMPTLY)
    expect(striker, "empty", "ok")
    work(server)


@pytest.mark.sim_only
@pytest.mark.parametrize(
    ("choice", "outcome"),
    [(None, "because vacate can't make this driver's restore wait for room"), ("release", AT_ZERO)],
)
def test_a_driver_whose_requests_are_not_understood(lab, choice, outcome):
    server = start(lab, "interrupted", env=FAST | {"VACATE_SLEEP_CONTEXT": choice})
    expect(server, "hide refusals", "ok")
    assert server.ask("sleep").endswith(outcome)
    work(server)


def has_answered(server):
    return server.stdout.endswith("done\n") or server.returncode is not None


def strike_at_random(lab, wakes, has_wait):
    """Several servers wake together, and the GPU is full for 0.1 s from a random moment of that time."""
    servers = [lab.start("sleep/interrupted", env=FAST) for _ in range(SERVERS)]
    for server in servers:
        server.wait_stdout("ready")
    striker = start_striker(lab, 2048)
    began, done, duration = time.monotonic(), -SERVERS, None
    while done < wakes and not any(logged(server, LOST) for server in servers):
        sleep_all(*servers)
        for server in [] if has_wait else servers:
            expect(server, "take the wait out", "ok")
        woken_at = time.monotonic()
        for server in servers:
            server.send("work")
        # The first round shows how long they take.
        if duration:
            expect(striker, f"fill {int(random.uniform(0, duration) * 1000)}", "ok")
            time.sleep(0.1)
            expect(striker, "empty", "ok")
        wait_until(lambda: all(map(has_answered, servers)), "the wakes", interval=0.005)
        duration = duration or time.monotonic() - woken_at
        for server in servers:
            assert logged(server, LOST) or server.read_line() == "done"
        done += SERVERS
    waited, lost = (sum(len(logged(server, line)) for server in servers) for line in (WAITED, LOST))
    figure(
        f"{done} wakes {'with' if has_wait else 'without'} the wait, {SERVERS} at a time in {duration:.2f} s:"
        f" {waited} restores waited, {lost} were lost; {time.monotonic() - began:.0f} s in all"
    )
    return waited, lost


@pytest.mark.gpu_only
@pytest.mark.timeout(600)
def test_fills_at_random_moments_lose_nothing(lab):
    waited, lost = strike_at_random(lab, WAKES, has_wait=True)
    assert lost == 0
    assert waited >= WAKES / 20


@pytest.mark.gpu_only
@pytest.mark.timeout(600)
def test_the_same_fills_lose_a_server_that_does_not_wait(lab):
    _, lost = strike_at_random(lab, 300, has_wait=False)
    assert lost
