"""Crowds of members on too little room.

The long form: SHARE_SWITCHES=10000 scripts/test tests/share/test_stress.py -k with_kills
"""

import re
from collections import Counter

import pytest
from share.crowd import Crowd, setting
from share.members import CONTEXT_MIB, leave_free_on, seeing
from tracking.helpers import fill_gpu

pytestmark = [pytest.mark.exclusive, pytest.mark.concurrent]

# Each switch then takes a checkpoint and a restore.
ROOM_FOR_TWO_CONTEXTS = 1500
# Seven members use each GPU.
GPUS_OF_MEMBERS = [(0,), (1,), (2,), (3,), (0, 1), (1, 2), (2, 3), (3, 0), *[(0, 1, 2, 3)] * 4]
EVENT = re.compile(
    r"vacate\[(\d+)\]: (awake after|asleep -> waiting_for_room)|test: (stopped|continued|killed) (\d+)"
)


def most_turns_of_one_member_within_a_wait(log):
    """A wait does not count if any member was stopped during it."""
    waits, stopped, most = {}, set(), 0
    for pid, event, action, subject in EVENT.findall(log):
        if action == "killed" and subject not in stopped:
            waits.pop(subject, None)
        elif action:
            (stopped.add if action == "stopped" else stopped.discard)(subject)
            waits.clear()
        elif event == "awake after":
            most = max([most, *waits.pop(pid, {}).values()])
            for turns in waits.values():
                turns[pid] += 1
        elif not stopped:
            waits.setdefault(pid, Counter())
    return most


def test_waits_count_again_once_a_stopped_member_is_killed():
    wait = (
        "vacate[1]: asleep -> waiting_for_room\n"
        + "vacate[2]: awake after\n" * 3
        + "vacate[1]: awake after\n"
    )
    assert most_turns_of_one_member_within_a_wait("test: stopped 3\n" + wait) == 0
    assert most_turns_of_one_member_within_a_wait("test: stopped 3\ntest: killed 3\n" + wait) == 3


@pytest.mark.timeout(0)
def test_many_switches_with_kills_and_stops(lab):
    is_short = lab.sanitizers or lab.on_gpu
    fill_gpu(lab, ROOM_FOR_TWO_CONTEXTS)
    crowd = Crowd(
        lab, setting("MEMBERS", 6 if is_short else 32), lambda *_: ({}, ["start", "take 4 2 plain"])
    )
    crowd.switch(setting("SWITCHES", 40 if is_short else 300))
    # The bound is one. A member logs its wake after it has left the queue, so one from before may show too.
    assert 1 <= most_turns_of_one_member_within_a_wait(crowd.finish()) <= 2


@pytest.mark.sim_only
@pytest.mark.timeout(0)
@pytest.mark.parametrize(
    "room, model",
    [(ROOM_FOR_TWO_CONTEXTS, 4), (7 * CONTEXT_MIB + 96, 32)],
    ids=["contexts leave", "only memory leaves"],
)
def test_many_switches_on_four_gpus(lab, room, model):
    def plan(place, chance):
        """Half of them also see the GPUs that they don't use."""
        used = GPUS_OF_MEMBERS[place]
        seen = list(chance.choice([used, range(4)]))
        chance.shuffle(seen)
        steps = [(f"start {seen.index(gpu)}", f"take {model} {model // 2} plain") for gpu in used]
        chance.shuffle(steps)
        return seeing(*seen), [command for step in steps for command in step]

    lab.env["SIM_DEVICES"] = 4
    leave_free_on(lab, room, *range(4))
    crowd = Crowd(lab, len(GPUS_OF_MEMBERS), plan)
    crowd.switch(setting("SWITCHES", 40 if lab.sanitizers else 100))
    crowd.finish()
