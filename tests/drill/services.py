"""The services of docker-compose.yml as local processes, each with the command that the file gives it."""

import os
import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import yaml

from tests.support.servers import HOST, unused_port

ROOT = Path(__file__).resolve().parents[2]
COMPOSE = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
START_SECONDS = 120


def site_environment(home, database, redis, settings="berth.settings"):
    inherited = {name: value for name, value in os.environ.items() if not re.match("BERTH_|KUBE", name)}
    return inherited | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "platform")]),
        "DJANGO_SETTINGS_MODULE": settings,
        "BERTH_HOME": str(home),
        "DATABASE_URL": database.url,
        "REDIS_URL": redis.url,
    }


def run(command, environment, stdin=""):
    done = subprocess.run(command, env=environment, input=stdin, capture_output=True, text=True, timeout=300)
    if done.returncode:
        raise RuntimeError(f"{' '.join(command)} ended with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def wait_until(condition, seconds, pause=0.2):
    deadline = time.monotonic() + seconds
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(pause)
    return met


class Service:
    """A process group stands in for the container: it dies as a whole, and `revive` is its restart policy."""

    def __init__(self, role, name, environment, folder, command=None):
        self.role, self.name, self.port = role, name, unused_port()
        self.log = folder / f"{name}.log"
        self._command = command or COMPOSE[role]["command"]
        self._environment = environment | {"BERTH_HEARTBEAT_FILE": str(folder / f"{name}.heartbeat")}
        self._lock = threading.Lock()
        self._process = None

    def __enter__(self):
        self._start()
        return self

    def __exit__(self, *_):
        with self._lock:
            self._kill()
            self._process = None

    @property
    def pid(self):
        return self._process.pid

    def kill(self):
        """Returns whether it was alive."""
        with self._lock:
            return self._kill()

    def revive(self):
        with self._lock:
            if self._process and self._process.poll() is not None:
                self._kill()
                self._start()

    def terminate(self):
        """As `docker stop` does. Returns the exit status, and whether any process of the group is left."""
        self._process.terminate()
        status = self._process.wait(30)
        return status, not wait_until(self._group_is_gone, 5)

    def is_healthy(self):
        _, *check = COMPOSE[self.role]["healthcheck"]["test"]
        return subprocess.run(self._local(check), env=self._environment, capture_output=True).returncode == 0

    def await_health(self):
        if not wait_until(self.is_healthy, START_SECONDS, pause=0.5):
            raise RuntimeError(f"{self.name} did not become healthy:\n{self.log.read_text()[-3000:]}")

    def _local(self, words):
        return [word.replace("0.0.0.0", HOST).replace("8000", str(self.port)).replace("$$", "$") for word in words]

    def _start(self):
        with self.log.open("ab") as sink:
            self._process = subprocess.Popen(
                self._local(self._command),
                env=self._environment,
                cwd=self.log.parent,
                stdin=subprocess.DEVNULL,
                stdout=sink,
                stderr=sink,
                start_new_session=True,
            )

    def _kill(self):
        alive = self._process.poll() is None
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        return alive

    def _group_is_gone(self):
        try:
            os.killpg(self._process.pid, 0)
        except ProcessLookupError:
            return True
        return False
