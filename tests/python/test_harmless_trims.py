"""A trim can neither hang a server nor run its code, whatever the moment."""

import signal

import pytest
from harness import MIB, wait_until
from python.pythons import every_version, run, start
from python.test_caches import caching_app, reserved, trim
from tracking.helpers import logged

pytestmark = [pytest.mark.unsanitized, pytest.mark.sim_only]


@pytest.mark.parametrize("step", ["allocates_while_the_gpu_waits", "allocates_in_python_under_the_lock"])
@pytest.mark.parametrize("env", [{}, {"VACATE_FAST_SLEEP": "yes"}, {"SIM_DRIVER_VERSION": 12020}], ids=str)
def test_a_storm_hangs_nobody_and_runs_no_audit_hook(lab, step, env):
    assert not logged(start(lab, "storms.py", step, env=env).finish(), "warning")


@every_version
def test_no_finalizer_runs_on_our_thread(lab, version):
    assert not logged(start(lab, "storms.py", "leaves_garbage", version=version).finish(), "warning")


@pytest.mark.parametrize("version", ["3.9", "3.12"])
@pytest.mark.parametrize("enabled", [True, False])
def test_the_collector_is_left_as_it_was(lab, version, enabled):
    app = caching_app(lab, "import gc", "gc.enable()" if enabled else "gc.disable()", version=version)
    trim(lab, app)
    assert (reserved(app), run(app, "gc.isenabled()")) == (4 * MIB, enabled)


def late_app(lab, *statements):
    """Our thread is about to enter the allocator, and the worker has given up on it."""
    app = caching_app(lab, "native.block_stream(); native.unblock_stream()", *statements)
    run(app, "torch.configure('waits_for_file', 1)")
    app.send_signal(signal.SIGUSR1)
    app.wait_stderr("did not answer in time")
    return app


def let_it_empty(lab, app):
    (lab.folder / "empty").touch()
    app.wait_stdout("emptied", timeout=20)
    run(app, "torch.configure('waits_for_file', 0)")


@pytest.mark.parametrize(
    "statements", [[], ["native.start_cuda(1); native.start_cuda(0)"]], ids=["one", "two"]
)
def test_a_late_call_does_not_wait_for_an_event(lab, statements):
    lab.env["SIM_DEVICES"] = "2"
    app = late_app(lab, *statements)
    before = app.device_bytes()
    run(app, "native.block_stream(); torch.library.record_last_use(None); native.create_stream()")
    let_it_empty(lab, app)
    # Whatever uses the block next must still come after the event.
    assert not run(app, "native.new_work_ends_at_once()")
    assert app.device_bytes() >= before
    run(app, "native.unblock_stream()")
    wait_until(lambda: app.device_bytes() < before - 250 * MIB, "the frees")


def test_a_late_call_gives_up_before_an_unmap(lab):
    app = late_app(lab, "torch.configure('synchronizes_first', 1)")
    run(app, "native.block_stream()")
    let_it_empty(lab, app)
    assert reserved(app) == 260 * MIB
    run(app, "native.unblock_stream()")
    trim(lab, app)
    assert reserved(app) == 4 * MIB and not logged(app.finish(), "warning")


def test_a_late_call_frees_nothing_that_a_new_graph_may_use(lab):
    app = late_app(lab)
    run(app, "native.capture_graph()")
    before = app.device_bytes()
    let_it_empty(lab, app)
    trim(lab, app)
    assert app.device_bytes() == before
    run(app, "native.destroy_graph()")
    trim(lab, app)
    assert app.device_bytes() == before - 256 * MIB
