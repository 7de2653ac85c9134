"""Jobs of several ranks, and the trials that those of rank.c and those of NCCL have in common."""

import itertools
import json
import os
import random
import signal
import time

from harness import wait_until
from share.members import PATIENCE, unit_of
from tracking.helpers import status_of

FOR_EVER = 1 << 30
# What sharing.md allows for a neighbour that has died or was stopped, and a switch besides.
LONGEST_WAIT = 8


def setting(name, default):
    return type(default)(os.environ.get(name, default))


def in_time(count):
    """Count up to that, or until JOB_SECONDS have passed."""
    deadline = time.monotonic() + setting("JOB_SECONDS", 3600)
    return itertools.takewhile(lambda _: time.monotonic() < deadline, range(count))


class Job:
    """Processes that answer as rank.c does. `start` starts one, given its index and the job's name."""

    def __init__(self, lab, count, start, name):
        self.lab = lab
        # The command sees the processes of other tests too.
        self.name = f"{name}-{lab.folder.name[-5:]}"
        self.ranks = [start(index, self.name) for index in range(count)]

    def await_start(self):
        for rank in self.ranks:
            rank.wait_stdout("^ready")
        return self

    def ask(self, command):
        for rank in self.ranks:
            rank.send(command)
        return [rank.read_line(PATIENCE) for rank in self.ranks]

    def statuses(self):
        return [status_of(self.lab, rank.pid) for rank in self.ranks]

    def await_being_one(self):
        def is_one():
            jobs = {status["job"] for status in self.statuses()}
            return len(jobs) == 1 and jobs.pop()

        return wait_until(is_one, "the ranks to find each other", PATIENCE)

    def steps(self):
        return min(map(int, self.ask("steps")))

    def await_step(self):
        before = self.steps()
        wait_until(lambda: self.steps() > before + 1, "a step of the job", PATIENCE, interval=0.005)

    def make_busy(self):
        self.ask(f"until {FOR_EVER}")
        self.await_step()

    def run_and_check(self, more_steps=0):
        """End all ranks at one step, and have each check its memory and results."""
        last = max(map(int, self.ask("until 0"))) + more_steps
        self.ask(f"until {last}")
        assert self.ask("check") == [str(last)] * len(self.ranks)

    def await_sleep(self):
        wait_until(
            lambda: {status["state"] for status in self.statuses()} == {"asleep"},
            "all ranks to sleep",
            PATIENCE,
        )

    def sleep(self):
        answers = json.loads(self.lab.vacate("sleep", self.name, "--json").stdout)["processes"]
        assert [answer["outcome"] for answer in answers] == ["done"] * len(self.ranks)

    def kill(self):
        for rank in self.ranks:
            rank.kill()


def start_ring(lab, count, units, env, name="ring"):
    def start(index, name):
        words = (name, index, count, units * unit_of(lab))
        return lab.start("sleep/rank", *words, env=env | {"VACATE_NAME": name})

    return Job(lab, count, start, name).await_start()


def outcome(job, index):
    """The state in which a rank that was called then stays."""

    def state():
        status = job.statuses()[index]
        return "awake" if status["state"] == "awake" else status["sleep"]["waiting_for"]

    return wait_until(state, "a wake or a wait", PATIENCE)


def call(job, index):
    job.ranks[index].ask("until 1")
    return outcome(job, index)


def take_turns(job, server, rounds):
    """The job is busy. Each round is two switches. Gives the seconds that each request of the server took."""
    yields = server.status()["sleep"]["yields"]
    waits = []
    for _ in in_time(rounds):
        job.await_step()
        server.send("request")
        waits.append(seconds_until_answer(server))
    job.await_step()
    assert server.status()["sleep"]["yields"] - yields >= len(waits), "both fit on the card at once"
    return waits


def signal_a_rank_in_a_switch(job, server, chance, number):
    job.await_step()
    rank = chance.choice(job.ranks)
    server.send("request")
    time.sleep(chance.uniform(0, 0.4))
    rank.send_signal(number)
    return rank


def seconds_until_answer(server):
    began = time.monotonic()
    float(server.process.read_line(PATIENCE))
    return time.monotonic() - began


def stop_a_rank(job, server, chance):
    """Stop one at a random moment, and continue it later. Gives the server's wait after that."""
    rank = signal_a_rank_in_a_switch(job, server, chance, signal.SIGSTOP)
    time.sleep(chance.choice([0.2, 1, 3.5]))
    rank.send_signal(signal.SIGCONT)
    return seconds_until_answer(server)


def kill_a_rank(job, server, chance):
    """Kill one at a random moment, and then the rest, as their launcher would."""
    signal_a_rank_in_a_switch(job, server, chance, signal.SIGKILL)
    time.sleep(chance.uniform(0, 1))
    job.kill()
    return seconds_until_answer(server)


def new_chance():
    seed = setting("JOB_SEED", random.randrange(1 << 32))
    print(f"JOB_SEED={seed}")
    return random.Random(seed)
