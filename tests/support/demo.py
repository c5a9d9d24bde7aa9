"""`berth-admin demo` as a process of its own."""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import urllib3

_ROOT = Path(__file__).parents[2]
_ADDRESS = re.compile(r"http://127\.0\.0\.1:\d+")
_ACCOUNT = re.compile(r"^  (\S+) +(\S+)  ", re.MULTILINE)


@dataclass(frozen=True)
class Demo:
    address: str
    passwords: dict[str, str]
    environment: dict[str, str]

    def token(self, user):
        command = [sys.executable, "-m", "berth", "token", user]
        return subprocess.check_output(command, env=self.environment, text=True).strip()

    def unfinished_jobs(self, token):
        jobs = self._call(token, "GET", "/jobs?limit=500")
        assert not jobs["next"]
        return {job["id"] for job in jobs["results"] if job["state"] not in ("succeeded", "failed", "cancelled")}

    def end_jobs(self, token, *, but):
        deadline = time.monotonic() + 60
        while left := self.unfinished_jobs(token) - but:
            assert time.monotonic() < deadline, f"jobs {left} do not end"
            self._call(token, "POST", "/jobs/cancel", {"ids": sorted(left)})
            time.sleep(0.5)

    def _call(self, token, method, path, body=None):
        headers = {"Authorization": f"Bearer {token}"}
        reply = urllib3.request(method, f"{self.address}/api/v1{path}", json=body, headers=headers, timeout=60)
        assert reply.status < 300, reply.data
        return reply.json()


@contextmanager
def running_demo(folder):
    output = folder / "output.txt"
    environment = os.environ | {
        "BERTH_HOME": str(folder / "home"),
        "DJANGO_SETTINGS_MODULE": "tests.support.demo_settings",
        "PYTHONPATH": os.pathsep.join([str(_ROOT), str(_ROOT / "platform")]),
    }
    with output.open("w") as sink:
        command = [sys.executable, "-m", "berth", "demo", "--port", "0"]
        process = subprocess.Popen(command, env=environment, stdout=sink, stderr=sink, start_new_session=True)
    try:
        banner = _banner(process, output)
        yield Demo(_ADDRESS.search(banner)[0], dict(_ACCOUNT.findall(banner)), environment)
    finally:
        process.terminate()
        try:
            process.wait(20)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _banner(process, output):
    deadline = time.monotonic() + 120
    while "Ctrl-C" not in (text := output.read_text()):
        assert process.poll() is None, f"the demo ended:\n{text}"
        assert time.monotonic() < deadline, f"the demo did not start:\n{text}"
        time.sleep(0.1)
    return text
