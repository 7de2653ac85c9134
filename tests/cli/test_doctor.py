import pytest
from cli.tenants import findings, status_of, tenant, unwrapped
from tracking.conditions.serving import with_mounts


def test_it_names_the_shim_and_the_gpu(lab):
    (device,) = status_of(lab, tenant(lab).pid)["devices"]
    working = findings(lab, "ok")
    assert f"shim: {lab.shim}" in working
    assert any(line.startswith(f"GPU 0: {device['name']}") and device["uuid"] in line for line in working)
    assert device["uuid"] in lab.vacate("doctor").stdout


@pytest.mark.sim_only
@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({"SIM_DRIVER_VERSION": 12040}, "sleep: contexts stay on the GPU"),
        ({"SIM_DRIVER_VERSION": 12040}, "rescue: before CUDA 12.5"),
        ({"SIM_MIG": 1}, "sleep: contexts stay on the GPU, because checkpoints fail under MIG"),
        ({"SIM_FAULT": "call=cuMemCreate,error=2"}, "sleep: --sleep-context auto keeps contexts"),
        ({"SIM_DEVICES": 2}, "sleep: --idle-sleep alone"),
        ({"VACATE_KEEP": "lots"}, "settings: VACATE_KEEP=lots is ignored"),
        ({"VACATE_DIR": "/absent/folder"}, "folder: cannot use /absent/folder"),
    ],
)
def test_a_limit_is_explained(lab, env, expected):
    assert not any(line.startswith(expected) for line in findings(lab, "limited"))
    assert any(line.startswith(expected) for line in findings(lab, "limited", env=env))


@pytest.mark.sim_only
@pytest.mark.parametrize(
    ("version", "host_gpus", "is_limited"), [(12080, 2, True), (12080, 1, False), (13000, 2, False)]
)
def test_an_old_driver_in_a_container_with_part_of_the_gpus(lab, version, host_gpus, is_limited):
    gpus = " ".join(f"/proc/driver/nvidia/gpus/0000:0{bus}:00.0" for bus in range(host_gpus))
    under = with_mounts(f"mount -t tmpfs none /sys/bus; mount -t tmpfs none /proc/driver; mkdir -p {gpus}")
    doctor = lab.run(*under, lab.command, "doctor", shim=False, env={"SIM_DRIVER_VERSION": version})
    assert ("contexts stay on the GPU, because before driver 575" in unwrapped(doctor.stdout)) == is_limited


@pytest.mark.sim_only
def test_no_usable_driver_is_a_failure(lab):
    assert "CUDA_ERROR_NO_DEVICE" in findings(lab, "broken", env={"SIM_DEVICES": 0}, status=1)[0]
    (lab.folder / "libcuda.so.1").touch()
    assert "libcuda.so.1" in findings(lab, "broken", env={"LD_LIBRARY_PATH": lab.folder}, status=1)[0]


@pytest.mark.sim_only
def test_it_needs_no_room_on_the_gpu(lab):
    lab.env["SIM_CAPACITY_MIB"] = "64"
    assert findings(lab, "broken") == []
