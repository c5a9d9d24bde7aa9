"""`berth-admin demo` as a process of its own."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass

_ADDRESS = re.compile(r"http://127\.0\.0\.1:\d+")
_ACCOUNT = re.compile(r"^  (\S+) +(\S+)  ", re.MULTILINE)


@dataclass(frozen=True)
class Demo:
    address: str
    passwords: dict[str, str]


@contextmanager
def running_demo(folder):
    output = folder / "output.txt"
    environment = os.environ | {"BERTH_HOME": str(folder / "home"), "DJANGO_SETTINGS_MODULE": "berth.settings"}
    with output.open("w") as sink:
        command = [sys.executable, "-m", "berth", "demo", "--port", "0"]
        process = subprocess.Popen(command, env=environment, stdout=sink, stderr=sink, start_new_session=True)
    try:
        yield _announced(process, output)
    finally:
        process.terminate()
        try:
            process.wait(20)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _announced(process, output):
    deadline = time.monotonic() + 120
    while "Ctrl-C" not in (text := output.read_text()):
        assert process.poll() is None, f"the demo ended:\n{text}"
        assert time.monotonic() < deadline, f"the demo did not start:\n{text}"
        time.sleep(0.1)
    return Demo(_ADDRESS.search(text)[0], dict(_ACCOUNT.findall(text)))
