"""Drives Berth only through `berth-admin` and HTTP, so that the same code works with any release."""

import logging
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

HOST = "127.0.0.1"

logging.getLogger("httpx").setLevel(logging.WARNING)  # A line for each request would bury a failure's own output.


def wait_for(condition, what, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Waited {seconds} s for {what}."
        time.sleep(0.3)
    return result


class Installation:
    """A `BERTH_HOME` and its database. `tokens` maps user names to their API tokens."""

    def __init__(self, home, kubeconfig, database_url=None):
        self.home, self.tokens, self.http = home, {}, None
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not re.match("BERTH_|KUBE|(DATABASE|REDIS|EMAIL)_URL", name)
        }
        self.environment = inherited | {
            "BERTH_HOME": str(home),
            "BERTH_URL": "http://berth.example.com",
            "BERTH_ALLOWED_HOSTS": HOST,
            "BERTH_REQUESTS_PER_MINUTE": "0",
            "BERTH_TEST_CLOCK_OFFSET": "0",
            "DJANGO_SETTINGS_MODULE": "clock_settings",
            "KUBECONFIG": str(kubeconfig),
            "PYTHONPATH": str(Path(__file__).parent),
            **({"DATABASE_URL": database_url} if database_url else {}),
        }

    def admin(self, *arguments, stdin=""):
        command = [sys.executable, "-m", "berth", *map(str, arguments)]
        done = subprocess.run(command, env=self.environment, input=stdin, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    @contextmanager
    def serving(self, *, frozen_at=None):
        """Runs `berth-admin serve`. With `frozen_at`, the clock stands still and no background task runs."""
        with socket.create_server((HOST, 0)) as probe:
            port = probe.getsockname()[1]
        command = [sys.executable, "-m", "berth", "serve", f"--port={port}", "--workers=1"]
        environment = self.environment
        if frozen_at:
            command.append("--web-only")
            environment = environment | {"BERTH_TEST_FROZEN_AT": str(frozen_at)}
        with (
            self.log.open("ab") as log,
            subprocess.Popen(command, env=environment, stdout=log, stderr=log) as server,
            httpx.Client(base_url=f"http://{HOST}:{port}", timeout=60, trust_env=False) as self.http,
        ):
            try:
                wait_for(lambda: self._is_up(server), "the server")
                yield
            finally:
                server.terminate()

    @property
    def log(self):
        return self.home.with_name("berth.log")

    def call(self, user, method, path, body=None, **headers):
        """Returns the decoded JSON of a successful reply, or its text if it is not JSON."""
        headers["Authorization"] = f"Bearer {self.tokens[user]}"
        reply = self.http.request(method, f"/api/v1{path}", json=body, headers=headers)
        assert reply.is_success, f"{method} {path}: {reply.status_code} {reply.text}"
        return reply.json() if "json" in reply.headers.get("Content-Type", "") else reply.text

    def job(self, job_id):
        return self.call("admin", "GET", f"/jobs/{job_id}")

    def _is_up(self, server):
        assert server.poll() is None, self.log.read_text()
        with suppress(httpx.TransportError):
            return self.http.get("/healthz").is_success
