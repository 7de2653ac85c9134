"""What the tests of bad moments share."""

from pathlib import Path

from harness import cases_in, wait_until
from tracking.helpers import status_of

# A case takes a second or two alone, and many times that beside other tests.
PATIENCE = 40


def cases_of(program):
    return cases_in(Path(__file__).with_name(f"{program}.c"))


def run_case(lab, program, *case, env=None):
    plugins = {"PLUGINS": lab.program("sleep/moments")}
    return lab.run(f"sleep/moments/{program}", *case, env=plugins | (env or {}), timeout=PATIENCE)


def await_status(lab, server, key, value):
    wait_until(lambda: status_of(lab, server.pid).get(key) == value, f"{key} {value}", PATIENCE)


def await_delay(lab, server):
    """Wait until the server says that its wake is held up."""
    wait_until(lambda: status_of(lab, server.pid)["sleep"]["waiting_for"], "a delayed wake", PATIENCE)


class Hold:
    """Stops a server with this `env` in a step of the simulated driver, such as "RESTORE", until released."""

    def __init__(self, lab, step):
        self._variable = f"SIM_HOLD_{step}"
        self._file = lab.folder / self._variable
        self._file.touch()
        self.env = {self._variable: self._file}

    def await_arrival(self, server):
        server.wait_stderr(f"held by {self._variable}", PATIENCE)

    def release(self):
        self._file.unlink()
