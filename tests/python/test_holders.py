"""What keeps a Python server's tensors and arrays. tests/gpu has the real frameworks."""

import json
import re

import pytest
from cli.report.reporting import in_chromium, json_report
from harness import MIB, ROOT
from python.interpreters import VERSIONS
from python.pythons import place_of, run, start_app

pytestmark = [pytest.mark.unsanitized, pytest.mark.sim_only]
every_version = pytest.mark.parametrize("version", [*(v for v in VERSIONS if "t" not in v), "system"])


def keeping_app(lab, *statements, version=None, **options):
    return start_app(
        lab, "import keeping, torch", "tensor(512) and None", *statements, version=version, **options
    )


def keepers(lab, app, *flags):
    groups = json_report(lab, app.pid, "--holders", *flags)["holders"]["groups"]
    return {group["text"]: group["bytes"] / MIB for group in groups}


@every_version
def test_each_way_of_keeping_has_its_path(lab, version):
    app = keeping_app(lab, "keeping.keep_in_every_way(globals())", "keeping.drop_jobs(11)", version=version)
    found = keepers(lab, app)
    (task,) = (text for text in found if text.startswith("kept by task"))
    assert task.endswith("<frame of answer>.reply") and found.pop(task) == 28
    assert found == {
        "kept by history": 80,
        "kept by server.cache": 64,
        "garbage in cycles of Job": 44,
        "kept by queue": 36,
        "kept by server.slotted.payload": 32,
        "kept by error.__traceback__.<frame of predict>.hidden": 24,
        "kept by callback.__closure__[0]": 20,
        "kept by keeping.Encoder.positions": 16,
        "kept by batch": 12,
    }
    # The first search may have given instances a __dict__.
    assert keepers(lab, app).items() >= found.items()


def test_a_graph_and_a_gradient_count_for_their_tensor(lab):
    app = keeping_app(
        lab,
        "mean = keeping.holder(total=tensor(MIB), weight=tensor(2 * MIB))",
        "for _ in range(300): torch.save_for_backward(mean.total, MIB)",
        "torch.core.tensor_add_step(mean.total.native, mean.weight.native)",
        "torch.set_gradient(mean.weight, 3 * MIB)",
        "torch.without_python_object(50 * MIB) and None",
    )
    assert keepers(lab, app) == {
        "kept by mean.total, through autograd's graph": 300,
        "kept by mean.weight, as gradients": 3,
        "kept by mean.weight": 2,
        "kept by mean.total": 1,
    }
    assert "No Python object was found for 50 MiB" in lab.vacate("report", app.pid, "--holders").stdout


def test_a_server_that_may_not_call_process_vm_readv_is_searched(lab):
    app = keeping_app(lab, "batch = tensor(8 * MIB)", under=[lab.program("tracking/conditions/filtered")])
    assert keepers(lab, app) == {"kept by batch": 8}


def test_what_native_code_keeps_is_no_garbage(lab):
    app = keeping_app(lab, "ctypes.pythonapi.Py_IncRef(ctypes.py_object(keeping.Job())) and None")
    (group,) = json_report(lab, app.pid, "--holders")["holders"]["groups"]
    assert (group["keeper"], group["class"], group["bytes"]) == ("native", "Job", 4 * MIB)
    # One that the server has stored where the search had already been looks the same.
    assert "a Job that is new, or that only native code" in group["text"]


def test_the_end_of_a_long_chain_counts_for_its_start(lab):
    app = keeping_app(lab, "head = keeping.chain(1010, tensor(8 * MIB))")
    ((text, size),) = keepers(lab, app).items()
    assert text.startswith("kept by head[0]") and size == 8


@pytest.mark.parametrize(("length", "flags"), [(1_000_000, []), (0, ["--timeout=100ms"])])
def test_what_a_search_had_to_leave_out_is_not_put_down_to_native_code(lab, length, flags):
    app = keeping_app(
        lab,
        f"many = [[[]] for _ in range({1_000_000 - length})]",
        f"head = keeping.chain({length + 10}, tensor(8 * MIB))",
    )
    text = lab.vacate("report", app.pid, "--holders", *flags).stdout
    assert "only a part" in text and "found for 8 MiB" in text and "native code" not in text


def test_a_dict_that_looks_like_a_module_is_still_a_dict(lab):
    app = keeping_app(
        lab,
        "plain = {'__name__': 'a', 'one': tensor(4 * MIB), 'other': tensor(4 * MIB)}",
        "odd = {keeping.TrapKey('__name__'): 'b', 'one': tensor(2 * MIB), 'other': tensor(2 * MIB)}",
    )
    found = keepers(lab, app)
    assert run(app, "keeping.alarms") == []
    assert found == {"kept by plain": 8, "kept by odd": 4}


def test_views_of_one_array_count_once(lab):
    app = keeping_app(
        lab,
        "keep_array(8 * MIB), keep_array(6 * MIB)",
        "import cupy; view = cupy.Array(1)",
        "view.data = kept[0].data",
    )
    assert sum(keepers(lab, app).values()) == 14


def test_a_leak_of_small_tensors_is_estimated(lab):
    app = keeping_app(lab, "for _ in range(20000): tensor(512)", "for _ in range(16384): remember(4 * KIB)")
    group = json_report(lab, app.pid, "--holders")["holders"]["groups"][0]
    assert (group["path"], group["estimated"], group["made_by"]) == ("kept", True, place_of("remember"))
    assert group["bytes"] == pytest.approx(64 * MIB, rel=0.45)


def test_every_format_keeps_a_key_as_text(lab):
    app = keeping_app(lab, r"table = {'<img src=x>\x1b[2J\n': tensor(8 * MIB)}")
    assert "kept by table['<img src=x>?[2J?']" in lab.vacate("report", app.pid, "--holders").stdout
    schema = json.loads((ROOT / "docs/report.schema.json").read_text())
    pytest.importorskip("jsonschema").validate(json_report(lab, app.pid, "--holders"), schema)
    lab.vacate("report", app.pid, "--holders", "-o", "page.html")
    page = in_chromium(lab, lab.folder / "page.html")
    assert "kept by table['&lt;img" in page and "<img" not in page and "undefined" not in page


@every_version
def test_a_search_runs_no_code_of_the_servers_and_delays_no_free(lab, version):
    app = keeping_app(
        lab, "import pathlib", "trapped = [keeping.Trap(MIB)]", "keeping.set_traps()", version=version
    )
    app.send("keeping.churn(globals(), pathlib.Path('enough'))")
    for _ in range(10):
        assert keepers(lab, app)["kept by trapped[0]"] == 1
    (lab.folder / "enough").touch()
    assert int(app.wait_stdout("^= (.*)")[1]) > 0 and run(app, "keeping.alarms") == []


def test_a_search_leaves_garbage_and_only_collect_frees_it(lab):
    app = keeping_app(lab, "keeping.drop_jobs(64)")
    assert "trim --collect" in lab.vacate("report", app.pid, "--holders").stdout
    assert "released 2 MiB" in lab.vacate("trim", app.pid).stdout
    assert re.search(
        r"collector found \d+ objects.*released 256 MiB", lab.vacate("trim", "--collect", app.pid).stdout
    )
    assert run(app, "torch.cuda.memory_reserved(), keeping.gc.isenabled()") == (0, False)
    assert "no garbage, or was running already" in lab.vacate("trim", "--collect", app.pid).stdout


def test_collect_without_python_only_trims(lab):
    server = lab.start("cli/report/workload", "leaks")
    server.ask("")
    assert (
        "no Python whose collector could run; released" in lab.vacate("trim", "--collect", server.pid).stdout
    )
    assert "does not run in CPython" in lab.vacate("report", server.pid, "--holders", status=1).stderr


def test_a_sleeping_server_is_searched_and_stays_asleep(lab):
    app = keeping_app(lab, "remember(8 * MIB)")
    lab.vacate("sleep", app.pid)
    assert keepers(lab, app) == {"kept by kept[0]": 8} and app.device_bytes() == 0


def test_it_gives_up_in_time_with_what_it_has(lab):
    app = keeping_app(lab, "first = tensor(8 * MIB)", "many = [[[]] for _ in range(1_000_000)]")
    holders = json_report(lab, app.pid, "--holders", "--timeout", "200ms")["holders"]
    assert "time" in holders["gaps"] and holders["objects"] < 2_000_000
    assert holders["groups"][0]["path"] == "first"


def test_a_thread_that_keeps_the_gil_costs_only_the_answer(lab):
    app = keeping_app(lab, "remember(8 * MIB)")
    app.send("native_with_gil.say_and_wait(4000)")
    app.wait_stdout("waiting")
    assert "kept the GIL" in lab.vacate("report", app.pid, "--holders", "--timeout=100ms", status=1).stderr
    assert keepers(lab, app, "--timeout=30s") == {"kept by kept[0]": 8}


@pytest.mark.parametrize("version", ["3.9", "3.12", "3.14"])
def test_a_server_can_fork_and_end_during_a_search(lab, version):
    app = keeping_app(lab, "import time", "many = [[[]] for _ in range(500_000)]", version=version)
    search = lab.start(lab.command, "report", app.pid, "--holders", shim=False)
    run(
        app,
        "names = lambda: [open(f'/proc/self/task/{t}/comm').read() for t in os.listdir('/proc/self/task')]",
    )
    run(app, "while 'vacate-holders\\n' not in names(): time.sleep(0.001)")
    assert run(app, "[in_child(lambda: os._exit(0)) for _ in range(3)]") == [0, 0, 0]
    app.finish()
    search.finish(None)


@pytest.mark.parametrize("version", ["3.13t", "3.14t"])
def test_a_free_threaded_python_is_refused_but_can_collect(lab, version):
    app = start_app(lab, "import keeping, torch", "keeping.drop_jobs(4)", version=version)
    assert "free-threaded" in lab.vacate("report", app.pid, "--holders", status=1).stderr
    lab.vacate("trim", "--collect", app.pid)
    assert run(app, "torch.cuda.memory_allocated()") == 0


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--holders", "--peak"], "choose one of"),
        (["--holders", "--format=pprof"], "no stacks"),
        (["--timeout=1s"], "only for --holders"),
        (["--holders", "--timeout=soon"], "expected a time"),
    ],
)
def test_flags_that_make_no_sense_together(lab, flags, words):
    assert words in lab.vacate("report", 1, *flags, status=2).stderr


def test_a_dead_server_cannot_be_searched(lab):
    app = keeping_app(lab)
    app.kill()
    assert (
        "needs a running process"
        in lab.vacate("report", *lab.vacate_dir.glob("*.vacate"), "--holders", status=1).stderr
    )
