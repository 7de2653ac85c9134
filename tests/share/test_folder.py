"""The folder where members meet: other users and containers, and files that are not what they should be."""

import contextlib
import fcntl
import os
import shutil
import struct
import subprocess

import pytest
from harness import MIB
from share.members import BLOCK, MODEL, ROOM_FOR_ONE, Member, check_and_finish, leave_free, settle, variables
from tracking.helpers import expect, logged

pytestmark = pytest.mark.exclusive

# struct entry_head in src/shim/room/entry.h, as far as the GPU's slot.
HEAD = struct.Struct("8sQQ2Q2Q")
ENTRY_SIZE = 4096
GROUP, USERS = 61000, (61001, 61002)


def checksum(entry):
    total = 1
    for (word,) in struct.iter_unpack("Q", entry[16:]):
        total = (total ^ word) * 0x9E3779B97F4A7C15 % 2**64
        total ^= total >> 29
    return total


def encode_entry(gpu, reserved, version=5):
    def encode(total):
        return HEAD.pack(b"VACATEM\n", total, version, 0, 0, gpu, reserved).ljust(ENTRY_SIZE, b"\x5a")

    return encode(checksum(encode(0)))


def own_entry(folder, member):
    (path,) = folder.glob(f"{member.pid}-*.member")
    return path


@contextlib.contextmanager
def live_entry(path, content):
    with path.open("wb", buffering=0) as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        file.write(content)
        yield


def switch_both_ways(lab, first, second):
    leave_free(lab, ROOM_FOR_ONE)
    for member in (first, second):
        member.take(MODEL)
        settle()
    check_and_finish(first, second)
    assert logged(first.process, "yielded") and logged(second.process, "yielded")


def test_damaged_and_stale_entries_links_and_pipes_are_ignored(lab):
    first, second = Member(lab), Member(lab)
    folder = lab.vacate_dir
    gpu = HEAD.unpack_from(own_entry(folder, first).read_bytes())[5]
    greedy = encode_entry(gpu, 1 << 40)
    (folder / "stale.member").write_bytes(greedy)
    os.mkfifo(folder / "pipe.member")
    (folder / "folder.member").mkdir()
    (folder / "link.member").symlink_to(lab.folder / "elsewhere")
    with (
        live_entry(lab.folder / "elsewhere", greedy),
        live_entry(folder / "changed.member", greedy[:-1] + b"?"),
        live_entry(folder / "short.member", greedy[:100]),
    ):
        switch_both_ways(lab, first, second)
    assert not (folder / "stale.member").exists()
    for member in (first, second):
        (warning,) = member.warnings()
        assert "damaged" in warning


def test_only_a_reservation_of_our_own_version_counts(lab):
    member = Member(lab, BLOCK)
    gpu = HEAD.unpack_from(own_entry(lab.vacate_dir, member).read_bytes())[5]
    lab.vacate("sleep", member.pid)
    with live_entry(lab.vacate_dir / "other.member", encode_entry(gpu, MIB << 20, version=4)):
        with live_entry(lab.vacate_dir / "same.member", encode_entry(gpu, MIB << 20)):
            member.send("check")
            member.await_reason("room on GPU")
        member.expect()


def test_a_notice_is_never_written_through_a_link(lab):
    first, second = Member(lab), Member(lab)
    target = lab.folder / "precious"
    target.write_text("unchanged")
    for pipe in list(lab.vacate_dir.glob("*.notice")):
        (lab.folder / "link").symlink_to(target)
        (lab.folder / "link").replace(pipe)
    switch_both_ways(lab, first, second)
    assert target.read_text() == "unchanged"


def test_members_meet_again_after_their_files_are_removed(lab):
    folder = lab.folder / "meeting place"
    first, second = (Member(lab, share_dir=folder) for _ in range(2))
    for path in list(folder.iterdir()):
        path.unlink()
    settle()
    switch_both_ways(lab, first, second)


def test_members_of_different_folders_leave_each_other_alone(lab):
    holder, stranger = Member(lab), Member(lab, share_dir=lab.folder / "other")
    leave_free(lab, ROOM_FOR_ONE)
    holder.take(MODEL)
    settle()
    expect(stranger, stranger.taking(MODEL), "out of memory")
    assert holder.yielded() == 0


def test_a_folder_that_cannot_be_used_costs_one_warning(lab):
    (lab.folder / "file").touch()
    member = Member(lab, BLOCK, share_dir=lab.folder / "file")
    check_and_finish(member)
    (warning,) = member.warnings()
    assert "VACATE_SHARE_DIR" in warning and "Not a directory" in warning


def start_through(lab, launcher, folder, name):
    """With a record folder of its own, and copies of the programs that any user can reach."""
    if subprocess.run([*launcher, "true"], capture_output=True).returncode:
        pytest.skip(f"needs the right to run {' '.join(launcher)}")
    copies = lab.folder / "programs"
    if not copies.exists():
        copies.mkdir()
        simulator = [] if lab.on_gpu else lab.program("sim").glob("lib*.so*")
        for path in (lab.shim, lab.program("share/member"), *simulator):
            if path.is_file():
                shutil.copy(path, copies)
        lab.folder.chmod(0o1777)
        (lab.folder / "card").touch()
        (lab.folder / "card").chmod(0o666)
    env = variables(share_dir=folder, dir=lab.folder / name)
    env["LD_LIBRARY_PATH"] = f"{copies}:{lab.env['LD_LIBRARY_PATH']}"
    words = ["env", f"LD_PRELOAD={copies / lab.shim.name}", copies / "member"]
    return Member(lab, process=lab.start(*launcher, *words, shim=False, env=env))


def as_user(user, groups):
    return ["setpriv", f"--reuid={user}", f"--regid={user}", f"--groups={groups}"]


def group_folder(lab):
    if os.geteuid():
        pytest.skip("needs root, to be other users")
    folder = lab.folder / "meet"
    folder.mkdir()
    os.chown(folder, 0, GROUP)
    folder.chmod(0o775)
    return folder


@pytest.mark.unsanitized
def test_users_of_one_group_share(lab):
    folder = group_folder(lab)
    first, second = (start_through(lab, as_user(user, GROUP), folder, str(user)) for user in USERS)
    assert not [path for path in folder.iterdir() if path.stat().st_mode & 0o007]
    switch_both_ways(lab, first, second)
    assert not first.warnings() + second.warnings()


@pytest.mark.unsanitized
def test_a_user_who_cannot_write_to_the_folder_gets_nothing(lab):
    folder = group_folder(lab)
    holder = start_through(lab, as_user(USERS[0], GROUP), folder, "inside")
    outsider = start_through(lab, as_user(USERS[1], USERS[1]), folder, "outside")
    leave_free(lab, ROOM_FOR_ONE)
    holder.take(MODEL)
    settle()
    expect(outsider, outsider.taking(MODEL), "out of memory")
    assert "Permission denied" in outsider.warnings()[0]
    assert not logged(holder.process, "yielded")


@pytest.mark.unsanitized
def test_members_with_one_pid_in_two_namespaces_share(lab):
    unshare = ["unshare", "--pid", "--fork", "--kill-child", *(["--map-root-user"] if os.geteuid() else [])]
    # The driver finds a process in /proc by its pid.
    unshare += ["--mount-proc"] * lab.on_gpu
    folder = lab.folder / "meet"
    # The simulator counts the two as one process, so only its totals are right.
    lab.env["SIM_HIDE_PIDS"] = "1"
    first, second = (start_through(lab, unshare, folder, name) for name in ("first", "second"))
    assert len(list(folder.glob("1-*.member"))) == 2
    switch_both_ways(lab, first, second)
