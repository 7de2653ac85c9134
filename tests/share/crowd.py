"""Many busy members with random kills and stops. Each checks its bytes at every step."""

import os
import random
import re
import signal
import time
from collections import Counter

from harness import SANITIZER_REPORT
from share.members import PATIENCE, Member, variables
from tracking.helpers import figure

# A long stop outlasts the time after which the others go on without the member.
SHORT_STOP, LONG_STOP = 0.2, 4.5
# A member may wait for a switch of each of the others.
TURN_PATIENCE = 4 * PATIENCE


def setting(name, default):
    return int(os.environ.get(f"SHARE_{name}", default))


class Crowd:
    """The members write to one log, which so has their switches in order.

    `plan(place, chance)` gives a member's environment, and the commands that load its model.
    """

    def __init__(self, lab, count, plan):
        seed = setting("SEED", random.randrange(1 << 32))
        print(f"SHARE_SEED={seed}")
        self.chance = random.Random(seed)
        self.lab, self.plan = lab, plan
        self.log = lab.folder / "log"
        self.log.touch()
        self.reader = self.log.open()
        self.switches = 0
        self.stopped = {}
        self.members = [self.start(place) for place in range(count)]
        self.mishaps = Counter()
        self.began = time.monotonic()

    def start(self, place):
        env, commands = self.plan(place, self.chance)
        # A first context may wait for a stopped member for as long as the test lasts.
        process = self.lab.start(
            "share/member", self.log, env=variables(turn="5ms", wait="off", log="debug") | env
        )
        for command in (*commands, "busy 5 0 train"):
            process.send(command)
        return Member(self.lab, starts=False, process=process)

    def note(self, line):
        with self.log.open("a") as log:
            log.write(f"test: {line}\n")

    def watch(self):
        self.switches += self.reader.read().count("awake after")
        for member, until in list(self.stopped.items()):
            if time.monotonic() >= until:
                self.resume(member)
        for member in self.members:
            assert member.process.returncode is None, f"{member.process}\n{self.tail()}"

    def tail(self):
        return self.log.read_text()[-6000:]

    def stop(self, member, seconds):
        self.note(f"stopped {member.pid}")
        member.process.send_signal(signal.SIGSTOP)
        self.stopped[member] = time.monotonic() + seconds

    def resume(self, member):
        member.process.send_signal(signal.SIGCONT)
        self.note(f"continued {member.pid}")
        del self.stopped[member]

    def replace(self, member):
        member.process.kill()
        self.note(f"killed {member.pid}")
        self.stopped.pop(member, None)
        place = self.members.index(member)
        self.members[place] = self.start(place)

    def victim(self):
        """Half of the time the latest to wake, since most members are only waiting."""
        chance = self.chance
        woken = re.findall(r"vacate\[(\d+)\]: awake after", self.tail())[-1:] if chance.random() < 0.5 else []
        return chance.choice([member for member in self.members if str(member.pid) in woken] or self.members)

    def switch(self, switches):
        """Until there have been that many, with mishaps at random moments."""
        chance, mishaps = self.chance, setting("MISHAPS", min(100, switches // 15))
        moments = sorted(chance.sample(range(switches), mishaps), reverse=True)
        last_switch, goal = (0, self.began), switches
        while self.switches < goal or self.stopped:
            time.sleep(chance.uniform(0, 0.05))
            self.watch()
            # So that some waits count, wherever the stops fall.
            if self.stopped:
                goal = max(goal, self.switches + 2 * len(self.members))
            if self.switches > last_switch[0]:
                last_switch = self.switches, time.monotonic()
            assert time.monotonic() - last_switch[1] < PATIENCE, f"nobody switches any more\n{self.tail()}"
            if moments and self.switches >= moments[-1]:
                moments.pop()
                (mishap,) = chance.choices(["kill", SHORT_STOP, LONG_STOP], [10, 9, 1])
                self.mishaps[mishap] += 1
                self.replace(self.victim()) if mishap == "kill" else self.stop(self.victim(), mishap)

    def finish(self):
        """Each must get one more turn. Returns the log."""
        seconds, done, longest = time.monotonic() - self.began, self.mishaps, 0
        for member in self.members:
            member.send("rest")
            member.send("check")
        for member in self.members:
            longest = max(longest, float(member.process.wait_stdout(r"^\d+ ([\d.]+)$", TURN_PATIENCE)[1]))
            assert member.process.read_line(TURN_PATIENCE) == "ok"
            member.process.finish()
        log = self.log.read_text()
        figure(
            f"{len(self.members)} members made {self.switches} switches in {seconds:.0f} s, "
            f"with {done['kill']} kills, {done[SHORT_STOP]} short stops and {done[LONG_STOP]} long ones; "
            f"the longest wait was {longest:.1f} s"
        )
        assert not SANITIZER_REPORT.search(log), log[SANITIZER_REPORT.search(log).start() :][:12000]
        warning = re.search(".*warning.*", log)
        assert not warning, log[max(warning.start() - 4000, 0) : warning.end() + 1000]
        return log
