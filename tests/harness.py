"""Runs test programs and the command, on the simulated driver or a GPU. See docs/testing.md."""

import contextlib
import functools
import json
import os
import re
import select
import shutil
import signal
import struct
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import pytest

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
ROOT = Path(__file__).resolve().parent.parent
TIMEOUT = 60
EXIT_SKIPPED = 77
SANITIZER_REPORT = re.compile(r"(ERROR|WARNING|FATAL): \w+Sanitizer|: runtime error: ")
SANITIZER_OPTIONS = {
    # The shim is preloaded ahead of the sanitizer runtime that the program links.
    # GCC 12's runtimes misread the TLS block of a library loaded by dlopen, unless they leave it alone.
    "ASAN_OPTIONS": "verify_asan_link_order=0:intercept_tls_get_addr=0",
    "LSAN_OPTIONS": f"print_suppressions=0:suppressions='{ROOT}/tests/lib/lsan.supp'",
    "UBSAN_OPTIONS": "print_stacktrace=1:halt_on_error=1",
    "TSAN_OPTIONS": "halt_on_error=1:die_after_fork=0:atexit_sleep_ms=0:intercept_tls_get_addr=0"
    f":suppressions='{ROOT}/tests/lib/tsan.supp'",
}
# struct tenant in tests/sim/card.h: a pid and its bytes on each device.
SIM_TENANT = struct.Struct("q8Q64x")


def wait_until(condition, what="the condition", timeout=TIMEOUT, interval=0.02):
    """Poll until condition() is true, and return its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up after {timeout} s waiting for {what}"
        time.sleep(interval)
    return value


def sanitizers_of(build):
    """Meson's b_sanitize for a build folder, or "" for a plain one."""
    options = build / "meson-info" / "intro-buildoptions.json"
    if not options.exists():
        return ""
    value = next(
        option["value"] for option in json.loads(options.read_text()) if option["name"] == "b_sanitize"
    )
    return ",".join(value) if isinstance(value, list) else value.removeprefix("none")


def nvidia_smi(query):
    command = ["nvidia-smi", query, "--format=csv,noheader,nounits"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return [line.split(", ") for line in output.splitlines()]


@functools.cache
def gpu_lists_pids():
    """In some containers nvidia-smi shows no processes, or shows the host's pids."""
    holder = (
        "from ctypes import *; cuda = CDLL('libcuda.so.1'); cuda.cuInit(0);"
        "print(cuda.cuDevicePrimaryCtxRetain(byref(c_void_p()), 0), flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", holder], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as child:
        assert child.stdout.readline() == b"0\n", "cannot create a context on the GPU"
        listed = [str(child.pid)] in nvidia_smi("--query-compute-apps=pid")
        child.communicate(b"\n")
    return listed


@functools.cache
def real_runtimes():
    """NVIDIA's libcudart of each major version: a Python package's, or else the toolkit's."""
    found = [path for folder in sys.path for path in Path(folder).glob("nvidia/*/lib/libcudart.so.1?")]
    if nvcc := shutil.which("nvcc"):
        found += Path(nvcc).resolve().parent.parent.glob("lib64/libcudart.so.1?")
    return {path.name: path for path in reversed(found)}


class Output:
    """The lines of a pipe as they arrive, with a cursor for reading them in turn."""

    def __init__(self, pipe):
        self._pipe = pipe
        self._lines = []
        self._unfinished_line = b""
        self._cursor = 0
        self._ended = False
        self._changed = threading.Condition()
        os.set_blocking(pipe.fileno(), False)
        self.reader = threading.Thread(target=self._read, daemon=True)
        self.reader.start()

    def _read(self):
        with self._pipe:
            poller = select.poll()
            poller.register(self._pipe, select.POLLIN)
            while not self._ended:
                poller.poll()
                self._take_what_has_arrived()

    def _take_what_has_arrived(self):
        with self._changed, contextlib.suppress(BlockingIOError):
            if self._ended:
                return
            arrived = os.read(self._pipe.fileno(), 64 * KIB)
            *whole, self._unfinished_line = (self._unfinished_line + arrived).split(b"\n")
            self._lines += [line.decode(errors="replace") + "\n" for line in whole]
            self._ended = not arrived
            if self._ended and self._unfinished_line:
                self._lines.append(self._unfinished_line.decode(errors="replace"))
            self._changed.notify_all()

    def text(self):
        # The reader may lag, and a test that has an answer on stdout expects the warning written before it.
        with self._changed:
            self._take_what_has_arrived()
            return "".join(self._lines)

    def next_line(self, deadline):
        """None once the pipe has ended or the deadline has passed."""
        with self._changed:
            self._changed.wait_for(
                lambda: self._cursor < len(self._lines) or self._ended, deadline - time.monotonic()
            )
            if self._cursor == len(self._lines):
                return None
            self._cursor += 1
            return self._lines[self._cursor - 1].removesuffix("\n")


class Process:
    """A running or finished program."""

    def __init__(self, lab, argv, **popen):
        self._lab = lab
        pipe = subprocess.PIPE
        self.popen = subprocess.Popen(
            argv, stdin=pipe, stdout=pipe, stderr=pipe, bufsize=-1, start_new_session=True, **popen
        )
        self.pid = self.popen.pid
        self._stdout = Output(self.popen.stdout)
        self._stderr = Output(self.popen.stderr)

    @property
    def stdout(self):
        return self._stdout.text()

    @property
    def stderr(self):
        return self._stderr.text()

    @property
    def returncode(self):
        return self.popen.poll()

    def __str__(self):
        state = "still running" if self.returncode is None else f"status {self.returncode}"
        command = " ".join(self.popen.args)
        return f"{command}: {state}\nstdout:\n{self.stdout[-3000:]}\nstderr:\n{self.stderr[-8000:]}"

    def _give_up(self, why):
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.popen.wait(1)
        if self.returncode == EXIT_SKIPPED:
            pytest.skip(self.stderr.strip())
        pytest.fail(f"{why}\n{self}", pytrace=False)

    def _wait_for_line(self, output, pattern, timeout):
        deadline = time.monotonic() + timeout
        while (line := output.next_line(deadline)) is not None:
            if match := re.search(pattern, line):
                return match
        self._give_up(f"no line matched {pattern!r}")

    def send(self, line):
        try:
            self.popen.stdin.write(f"{line}\n".encode())
            self.popen.stdin.flush()
        except BrokenPipeError:
            self._give_up(f"cannot send {line!r}")

    def read_line(self, timeout=TIMEOUT):
        return self.wait_stdout("", timeout).string

    def ask(self, line, timeout=TIMEOUT):
        """Send a line and return the next line of stdout."""
        self.send(line)
        return self.read_line(timeout)

    def wait_stdout(self, pattern, timeout=TIMEOUT):
        """Consume lines up to the first that matches the regular expression, and return the match."""
        return self._wait_for_line(self._stdout, pattern, timeout)

    def wait_stderr(self, pattern, timeout=TIMEOUT):
        return self._wait_for_line(self._stderr, pattern, timeout)

    def memory_bytes(self, key):
        """A figure of /proc/PID/status, such as "VmRSS"."""
        text = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.search(rf"^{key}:\s+(\d+) kB", text, re.MULTILINE)[1]) * KIB

    def anonymous_bytes(self):
        """Counted page by page, where RssAnon is the kernel's estimate."""
        text = Path(f"/proc/{self.pid}/smaps").read_text()
        return sum(map(int, re.findall(r"^Anonymous: +(\d+)", text, re.MULTILINE))) * KIB

    def send_signal(self, number):
        self.popen.send_signal(number)
        # Its threads run on for a moment, and a test's next step counts on their having stopped.
        if number == signal.SIGSTOP and self.popen.returncode is None:
            os.waitid(os.P_PID, self.popen.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def device_bytes(self):
        return self._lab.device_bytes(self.pid)

    def _close_stdin(self):
        with contextlib.suppress(BrokenPipeError):
            self.popen.stdin.close()

    def _read_to_end(self):
        # A child of the program may hold the pipes for longer.
        self._stdout.reader.join(5)
        self._stderr.reader.join(5)

    def finish(self, status=0, timeout=TIMEOUT):
        """Close stdin and wait for the exit, which must have this status (None: any; negative: a signal)."""
        self._close_stdin()
        try:
            self.popen.wait(timeout)
        except subprocess.TimeoutExpired:
            self._give_up(f"no exit within {timeout} s")
        self._read_to_end()
        if status not in (None, self.returncode):
            self._give_up(f"expected status {status}")
        return self

    def kill(self):
        """SIGKILL the program and whatever it started."""
        # Pids come round within a run, though not while a group of that number has members.
        is_anothers_pid = self.popen.returncode is not None and Path(f"/proc/{self.pid}").exists()
        if not is_anothers_pid:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        self.popen.wait()
        self._close_stdin()
        self._read_to_end()


class Lab:
    """One test's world: a record folder, a simulated GPU of its own, and the processes it starts."""

    def __init__(self, build, on_gpu):
        self.build = build
        self.on_gpu = on_gpu
        # Asked now, because the answer takes a context, and the test may leave no room for one.
        self._gpu_lists_pids = on_gpu and gpu_lists_pids()
        self.shim = build / "libvacate.so"
        self.command = build / "vacate"
        self.sanitizers = sanitizers_of(build)
        # Not under pytest's tmp_path: a socket's path must fit in 108 bytes.
        self.folder = Path(tempfile.mkdtemp(prefix="vt", dir="/tmp"))
        self.vacate_dir = self.folder / "run"
        self.vacate_dir.mkdir(mode=0o700)
        self._sim_state = self.folder / "card"
        self._processes = []

        ours = ("VACATE_", "SIM_", "LD_PRELOAD") + (() if on_gpu else ("CUDA_VISIBLE_DEVICES",))
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
        self.env |= SANITIZER_OPTIONS | {
            "VACATE_DIR": str(self.vacate_dir),
            "SIM_STATE": str(self._sim_state),
        }
        libraries = [*self._library_folders(), os.environ.get("LD_LIBRARY_PATH")]
        self.env["LD_LIBRARY_PATH"] = ":".join(str(folder) for folder in libraries if folder)

    def _library_folders(self):
        if not self.on_gpu:
            return [self.build / "tests" / "sim"]
        folder = self.folder / "lib"
        folder.mkdir()
        for name, path in real_runtimes().items():
            (folder / name).symlink_to(path)
        return [folder]

    def program(self, name):
        """The path of a test program, given as "tracking/rescue"."""
        return self.build / "tests" / name

    def environment(self, env=None, shim=False):
        """lab.env with changes: a value of None removes a variable."""
        merged = self.env | ({"LD_PRELOAD": self.shim} if shim else {}) | (env or {})
        return {name: str(value) for name, value in merged.items() if value is not None}

    def start(self, program, *args, shim=True, env=None, **popen):
        """Start "folder/name" from the build, an absolute path, or a bare name from PATH."""
        path = self.program(program) if "/" in str(program) else program
        assert not shim or self.shim.exists(), f"{self.shim} is not built"
        popen.setdefault("cwd", self.folder)
        process = Process(
            self, [str(word) for word in (path, *args)], env=self.environment(env, shim), **popen
        )
        self._processes.append(process)
        return process

    def run(self, program, *args, status=0, timeout=TIMEOUT, **options):
        return self.start(program, *args, **options).finish(status, timeout)

    def vacate(self, *args, **options):
        return self.run(self.command, *args, shim=False, **options)

    def device_bytes(self, pid):
        """What nvidia-smi shows for a process; the whole device's use where it hides pids."""
        if not self.on_gpu:
            state = self._sim_state.read_bytes() if self._sim_state.exists() else b""
            return sum(
                sum(used) for owner, *used in SIM_TENANT.iter_unpack(state) if owner == pid and is_alive(pid)
            )
        if self._gpu_lists_pids:
            rows = nvidia_smi("--query-compute-apps=pid,used_memory")
            return sum(int(used) for owner, used in rows if owner == str(pid)) * MIB
        return sum(int(used) for (used,) in nvidia_smi("--query-gpu=memory.used")) * MIB

    def close(self):
        for process in self._processes:
            print(process)  # pytest shows it if the test failed
            process.kill()
        shutil.rmtree(self.folder, ignore_errors=True)
        for process in self._processes:
            if report := SANITIZER_REPORT.search(process.stderr):
                pytest.fail(
                    f"{process.popen.args}:\n{process.stderr[report.start() :][:12000]}", pytrace=False
                )


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")[2][:1] not in b"ZX"
    except (FileNotFoundError, ProcessLookupError):
        return False


def cases_in(source):
    """The names in a C file's TEST_CASE(...) list, for parametrizing a test."""
    return re.findall(r"\bTEST_CASE\((\w+)\)", Path(source).read_text())
