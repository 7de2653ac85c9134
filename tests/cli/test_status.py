import json
import re
import shutil

import pytest
from cli.tenants import greet, on_terminal, status_of, tell, tenant, unwrapped
from harness import GIB, MIB

pytestmark = pytest.mark.sim_only


def only_device(status):
    (device,) = status["devices"]
    rows = sum(device["rows"].values())
    assert device["held_bytes"] == rows - device["on_host_bytes"] - device["excess_bytes"]
    return device


def advice_in(status):
    return {advice["kind"]: advice["bytes"] for advice in status["advice"]}


def tenant_with_framework(lab, path, **options):
    library = lab.folder / path
    library.parent.mkdir(parents=True)
    shutil.copy(lab.program("cli/libframework.so"), library)
    return tenant(lab, "plain 32", f"framework 256 {library}", **options)


def test_rows_explain_the_figure_of_nvml(lab):
    server = tenant(lab, "plain 1024", "vmm 256", "pool 512", "idle 2048", "graph 128", "large_frame")
    status = status_of(lab, server.pid)
    device = only_device(status)
    assert (status["pid"], status["state"], status["refreshed"]) == (server.pid, "awake", True)
    assert (device["held_source"], device["held_bytes"]) == ("nvml", server.device_bytes())
    expected = {
        "plain": GIB,
        "vmm": 256 * MIB,
        "pool": 512 * MIB,
        "graph_idle": 128 * MIB,
    }
    assert device["rows"].items() >= expected.items()
    # The estimate of fragmentation can be out by one piece of the pool.
    assert device["rows"]["pool_idle"] + device["rows"]["pool_fragmented"] == 2 * GIB
    assert device["rows"]["pool_fragmented"] <= 32 * MIB
    assert device["rows"]["contexts"] == 526 * MIB
    assert device["rows"]["local"] > 3 * GIB
    assert device["rows"]["other"] + device["excess_bytes"] < device["held_bytes"] / 100
    assert (
        advice_in(status).items()
        >= {
            "trim": device["rows"]["pool_idle"] + 128 * MIB,
            "local_kept": device["rows"]["local"],
            "sleep": device["held_bytes"],
        }.items()
    )


def test_text_names_rows_contexts_and_the_next_step(lab):
    server = tenant(lab, "plain 1024", "idle 2048", "context")
    text = unwrapped(lab.vacate("status", server.pid).stdout)
    assert text.startswith(f"Process {server.pid} (tenant), awake: {lab.program('cli/tenant')}")
    assert (
        "4.03 GiB as nvidia-smi shows live, from cuMemAlloc 1.00 GiB 1 block idle in pools 2.00 GiB" in text
    )
    assert re.search(r"primary context 526 MiB created by use_primary_context at \S*device\.c:\d+", text)
    assert "context 526 MiB created by use_new_context" in text
    assert f"What would give memory back 2.00 GiB is idle, and 'vacate trim {server.pid}'" in text


def test_fragmentation_is_not_promised_to_a_trim(lab):
    server = tenant(lab, "fragment 256", "idle 64")
    status = status_of(lab, server.pid)
    assert only_device(status)["rows"]["pool_fragmented"] == advice_in(status)["fragmentation"] == 248 * MIB
    lab.vacate("trim", server.pid)
    assert server.device_bytes() == status["held_bytes"] - status["reclaimable_bytes"]


def test_observing_shows_failed_frees_and_offers_no_action(lab):
    server = tenant(lab, "unload 512", env={"VACATE_MODE": "observe"})
    status = status_of(lab, server.pid)
    assert only_device(status)["rows"].items() >= {"failed_frees": 512 * MIB, "pool": 0}.items()
    assert status["totals"]["failed_frees"] == 1
    assert advice_in(status) == {"observe": 512 * MIB}


def test_managed_memory_stands_apart(lab):
    status = status_of(lab, tenant(lab, "managed 64").pid)
    assert only_device(status).items() >= {"managed_bytes": 64 * MIB, "excess_bytes": 0}.items()
    assert list(advice_in(status)) == ["managed"]


def test_devices_are_kept_apart(lab):
    lab.env["SIM_DEVICES"] = "3"
    server = tenant(lab, "plain 32", "start_cuda 2", "plain 64")
    status = status_of(lab, server.pid)
    assert [(each["ordinal"], each["rows"]["plain"]) for each in status["devices"]] == [
        (0, 32 * MIB),
        (2, 64 * MIB),
    ]
    assert status["held_bytes"] == server.device_bytes()


def test_without_nvml_the_command_uses_the_shims_reading(lab):
    server = tenant(lab, "plain 64")
    device = only_device(status_of(lab, server.pid, env={"SIM_HIDE_PIDS": 1}))
    assert (device["held_source"], device["held_bytes"]) == ("record", server.device_bytes())


def test_an_unknown_figure_is_called_unknown(lab):
    lab.env["SIM_HIDE_PIDS"] = "1"
    server = tenant(lab, "plain 64")
    device = only_device(status_of(lab, server.pid))
    assert (device["held_source"], device["rows"]["other"]) == ("rows", 0)
    text = lab.vacate("status", server.pid).stdout
    assert "the figure of nvidia-smi is unknown" in text
    assert "  other " not in text


@pytest.mark.parametrize(
    ("path", "kind", "setting"),
    [
        ("torch/lib/libc10_cuda.so", "pytorch", "empty_cache()"),
        ("cupy_backends/cuda/api/runtime.cpython-312-x86_64-linux-gnu.so", "cupy", "free_all_blocks()"),
        ("jax_plugins/xla_cuda13/xla_cuda_plugin.so", "jax", "XLA_PYTHON_CLIENT_PREALLOCATE=false"),
        ("tensorflow/libtensorflow_framework.so.2", "tensorflow", "TF_GPU_ALLOCATOR=cuda_malloc_async"),
        ("capi/libonnxruntime_providers_cuda.so", "onnxruntime", "arena_extend_strategy"),
        ("bin/libggml-cuda.so", "ggml", "--ctx-size"),
    ],
)
def test_a_frameworks_cache_is_named_with_its_setting(lab, path, kind, setting):
    server = tenant_with_framework(lab, path)
    assert advice_in(status_of(lab, server.pid)) == {kind: 256 * MIB, "sleep": server.device_bytes()}
    assert setting in lab.vacate("status", server.pid).stdout


@pytest.mark.parametrize(
    ("path", "variable", "value"),
    [
        ("jaxlib/xla.so", "XLA_PYTHON_CLIENT_PREALLOCATE", "False"),
        ("jaxlib/xla.so", "XLA_PYTHON_CLIENT_ALLOCATOR", "platform"),
        ("tf/libtensorflow.so", "TF_FORCE_GPU_ALLOW_GROWTH", "true"),
    ],
)
def test_a_setting_in_force_is_not_advised(lab, path, variable, value):
    server = tenant_with_framework(lab, path, env={variable: value})
    assert variable not in lab.vacate("status", server.pid).stdout


def test_a_trim_is_promised_only_what_it_would_return(lab):
    server = tenant(lab, "plain 64", "idle 256", "large_frame", env={"VACATE_KEEP": "64M"})
    status = status_of(lab, server.pid)
    promised = advice_in(status)
    lab.vacate("trim", "--deep", server.pid)
    assert promised["trim"] == 192 * MIB
    assert status["held_bytes"] - server.device_bytes() == promised["trim"] + promised["deep_trim"]


def test_a_sleep_that_was_refused_is_not_advised(lab):
    server = tenant(lab, "plain 64", env={"VACATE_SLEEP_CONTEXT": "keep"})
    assert (
        "keeps the contexts: VACATE_SLEEP_CONTEXT is keep" in status_of(lab, server.pid)["advice"][-1]["text"]
    )
    refusal = json.loads(lab.vacate("sleep", "--json", server.pid, status=1).stdout)["message"]
    (advice,) = status_of(lab, server.pid)["advice"]
    assert advice["kind"] == "sleep_refused" and refusal in advice["text"]


def test_a_sleepers_blocks_are_on_the_host_and_looking_does_not_wake_it(lab):
    server = tenant(lab, "plain 64")
    lab.vacate("sleep", server.pid)
    status = status_of(lab, server.pid)
    assert (status["state"], status["held_bytes"], status["advice"]) == ("asleep", 0, [])
    assert only_device(status)["on_host_bytes"] == (64 + 526) * MIB
    text = unwrapped(lab.vacate("status", server.pid).stdout)
    assert "moved off the GPU -590 MiB in host memory" in text
    assert server.device_bytes() == 0

    sleep = status_of(lab, tell(server, "check").pid)["sleep"]
    assert (sleep["sleeps"], sleep["wakes"], sleep["waiting_for"]) == (1, 1, None)
    assert sleep["last_sleep_seconds"] > 0 < sleep["last_wake_seconds"]
    assert sleep["woken_by"].startswith("cu")
    assert f"Last woken by: {sleep['woken_by']}" in lab.vacate("status", server.pid).stdout


def test_a_kept_context_still_counts(lab):
    server = tenant(lab, "plain 64", env={"VACATE_FAST_SLEEP": "yes", "VACATE_SLEEP_CONTEXT": "keep"})
    lab.vacate("sleep", server.pid)
    status = status_of(lab, server.pid)
    assert only_device(status).items() >= {"on_host_bytes": 64 * MIB, "excess_bytes": 0}.items()
    assert advice_in(status) == {"context_kept": server.device_bytes()}


def test_colour_is_for_terminals_only(lab):
    server = tenant(lab)
    assert "\x1b" not in lab.vacate("status", server.pid).stdout
    for env, is_coloured in [({}, True), ({"NO_COLOR": 1}, False), ({"TERM": "dumb"}, False)]:
        with on_terminal(lab, "status", server.pid, env=env) as read_until:
            assert ("\x1b[1m" in read_until("vacate sleep")) == is_coloured


def test_a_command_ends_before_the_padding_of_a_title(lab):
    server = greet(lab.start("cli/tenant", "engine", *[""] * 20), "start_cuda")
    assert status_of(lab, server.pid)["command"] == f"{lab.program('cli/tenant')} engine"
