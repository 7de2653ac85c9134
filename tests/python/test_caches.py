"""A trim empties the frameworks' caches, and is harmless when it can't."""

import json
import signal

import pytest
from harness import MIB, wait_until
from python.pythons import every_version, run, start_app
from tracking.helpers import logged, status_of, trim_by_signal

pytestmark = [pytest.mark.unsanitized, pytest.mark.sim_only]


def caching_app(lab, *statements, **options):
    """It has 4 MiB in a tensor, and 256 MiB cached."""
    return start_app(
        lab,
        "import torch",
        "kept.append(tensor(4 * MIB))",
        "tensor(256 * MIB) and None",
        *statements,
        **options,
    )


def reserved(app):
    return run(app, "torch.read('reserved')")


def trim(lab, app):
    return json.loads(lab.vacate("trim", "--json", app.pid).stdout)


def advice(lab, app):
    return {each["kind"]: each for each in status_of(lab, app.pid)["advice"]}


@every_version
def test_a_signal_empties_both_caches(lab, version):
    app = caching_app(lab, "keep_array(64 * MIB)", "del kept[1]", version=version)
    before = app.device_bytes()
    assert trim_by_signal(app).startswith("trim: released 320 MiB")
    assert (before - app.device_bytes(), reserved(app)) == (320 * MIB, 4 * MIB)
    assert not logged(app.finish(), "warning")


def test_movable_segments_go_too(lab):
    app = caching_app(lab, env={"VACATE_FAST_SLEEP": "yes"})
    result = trim(lab, app)
    assert (
        result["before_bytes"] - result["after_bytes"] == 256 * MIB
        and result["after_bytes"] == app.device_bytes()
    )


def test_idleness_empties_it_once_and_sleep_follows(lab):
    app = caching_app(lab, env={"VACATE_IDLE_TRIM": "300ms", "VACATE_IDLE_SLEEP": "500ms"})
    wait_until(lambda: status_of(lab, app.pid)["state"] == "asleep", "a sleep")
    assert (status_of(lab, app.pid)["totals"]["trims"], reserved(app)) == (1, 4 * MIB)


@pytest.mark.parametrize(("choice", "moved"), [("auto", 4 * MIB), ("no", 260 * MIB)])
def test_a_sleep_does_not_copy_the_cache(lab, choice, moved):
    app = caching_app(lab, env={"VACATE_FAST_SLEEP": "yes", "VACATE_TRIM_CACHES": choice})
    lab.vacate("sleep", app.pid)
    assert status_of(lab, app.pid)["sleep"]["moved_bytes"] == moved


@pytest.mark.parametrize(("keep", "left"), [("64M", 64 * MIB), ("1G", 256 * MIB)])
def test_it_leaves_what_is_to_be_kept(lab, keep, left):
    app = caching_app(lab, "import cupy", "cupy.Array(128 * MIB) and None", env={"VACATE_KEEP": keep})
    trim(lab, app)
    assert (reserved(app), run(app, "cupy.pool.free_bytes()")) == (4 * MIB + left, min(left, 128 * MIB))


@pytest.mark.parametrize("fast", ["no", "yes"])
def test_it_empties_the_caches_of_each_gpu_and_makes_no_context(lab, fast):
    lab.env["SIM_DEVICES"] = "3"
    app = caching_app(
        lab,
        "import cupy; cupy.Array(32 * MIB) and None",
        "torch.configure('device', 1); torch.configure('visits_devices', 3); tensor(512 * MIB) and None",
        "native.choose_device(1); cupy.Array(64 * MIB) and None",
        env={"VACATE_FAST_SLEEP": fast},
    )
    before = app.device_bytes()
    trim(lab, app)
    assert before - app.device_bytes() == pytest.approx((256 + 32 + 512 + 64) * MIB, abs=2 * MIB)
    assert not logged(app.finish(), "warning")


@pytest.mark.parametrize(
    "statement", ["native.make_graph()", "native.capture_graph()", "native.create_graph()"]
)
def test_auto_holds_back_and_says_why_but_yes_does_not(lab, statement):
    reason = "a CUDA graph"
    careful, bold = (
        caching_app(lab, statement, env={"VACATE_TRIM_CACHES": choice}) for choice in ("auto", "yes")
    )
    assert reason in trim(lab, careful)["message"] and reason in advice(lab, careful)["pytorch"]["text"]
    assert "vacate trim" in advice(lab, bold)["pytorch"]["text"] and reason not in trim(lab, bold)["message"]
    assert (reserved(careful), reserved(bold)) == (260 * MIB, 4 * MIB)


def test_a_held_gil_costs_only_the_cache_and_the_late_call_does_nothing(lab):
    app = caching_app(lab, "native.free_one_way(ctypes.c_void_p(native.allocate_in_pool(64 * MIB)))")
    app.send("native_with_gil.say_and_wait(5000)")
    app.wait_stdout("waiting")
    result = trim(lab, app)
    assert result["outcome"] == "done" and "kept the GIL" in result["message"]
    assert "kept the GIL" in lab.vacate("status", app.pid).stdout
    lab.vacate("sleep", app.pid)
    app.wait_stdout("^=")
    assert (reserved(app), status_of(lab, app.pid)["state"]) == (260 * MIB, "asleep")
    lab.vacate("wake", app.pid)
    trim(lab, app)
    assert reserved(app) == 4 * MIB


def test_a_slow_allocator_frees_late_without_waking_a_sleeper(lab):
    app = caching_app(lab, "torch.configure('delay_ms', 4000)")
    assert "did not answer in time" in trim(lab, app)["message"]
    lab.vacate("sleep", app.pid)
    wait_until(lambda: reserved(app) == 4 * MIB, "the late call")
    assert status_of(lab, app.pid)["state"] == "asleep"
    lab.vacate("wake", app.pid)
    wait_until(lambda: app.device_bytes() == (526 + 4) * MIB, "the frees")


@pytest.mark.parametrize("version", ["3.9", "3.12", "3.14t"])
def test_a_fork_and_an_exit_wait_for_a_call_under_way(lab, version):
    app = caching_app(lab, "torch.configure('delay_ms', 300)", version=version)
    app.send_signal(signal.SIGUSR1)
    app.wait_stdout("emptying")
    # Freeing a tensor takes the allocator's lock, which the child must not inherit.
    assert run(app, "in_child(kept.clear)") == 0
    run(app, "tensor(256 * MIB) and None")
    app.send_signal(signal.SIGUSR1)
    app.wait_stdout("emptying")
    assert not logged(app.finish(), "warning")


def test_an_exception_costs_only_that_cache(lab):
    app = caching_app(lab, "keep_array(64 * MIB)", "del kept[1]", "torch._C._cuda_emptyCache = lambda: 1 / 0")
    assert "released 64 MiB" in trim(lab, app)["message"]
    assert logged(app.finish(), "warning: can't empty a cache: torch raised ZeroDivisionError")


def test_observing_leaves_the_cache(lab):
    app = caching_app(lab, env={"VACATE_MODE": "observe"})
    trim_by_signal(app)
    assert reserved(app) == 260 * MIB and "vacate trim" not in advice(lab, app)["pytorch"]["text"]


@pytest.mark.parametrize("workspace_config", [None, ":16:8"])
def test_advice_tells_cache_tensors_and_workspaces_apart(lab, workspace_config):
    app = start_app(lab, "handle(3 * MIB, MIB)", env={"CUBLAS_WORKSPACE_CONFIG": workspace_config})
    given = advice(lab, app)
    sizes = {kind: given[kind]["bytes"] for kind in ("pytorch", "tensors", "cublas")}
    assert sizes == {"pytorch": 64 * MIB, "tensors": 4 * MIB, "cublas": 32 * MIB}
    assert ("CUBLAS_WORKSPACE_CONFIG" in given["cublas"]["text"]) == (not workspace_config)
    assert "cudaMallocAsync" not in str(given)
