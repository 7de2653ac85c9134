"""The end of a test kills what that test started, and nothing else."""

from harness import is_alive, wait_until


def test_a_program_that_has_ended_does_not_take_its_pids_next_owner_along(lab):
    ended, stranger = lab.run("true", shim=False), lab.start("cat", shim=False)
    ended.pid = stranger.pid
    ended.kill()
    assert stranger.ask("still here") == "still here"


def test_the_children_of_a_program_that_has_ended_are_killed(lab):
    parent = lab.run("sh", "-c", "sleep 600 >/dev/null 2>&1 & echo $!", shim=False)
    child = int(parent.stdout)
    assert is_alive(child)
    parent.kill()
    wait_until(lambda: not is_alive(child), "the child's end")
