"""Users of the API. Like any sound client, they repeat a request until it gets an answer."""

import itertools
import threading
import time

import urllib3

from tests.drill.workload import SECRET
from tests.support.servers import HOST

_TRIES, _PAUSE_SECONDS = 360, 0.5


class Clients:
    def __init__(self, ports, tokens):
        self.accepted, self.refusals, self.repeats = {}, [], 0
        self._ports, self._tokens = itertools.cycle(ports), tokens
        self._http = urllib3.PoolManager(maxsize=16, retries=False, timeout=30)
        self._threads, self._stopping = [], threading.Event()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._http.clear()

    @property
    def busy(self):
        return any(thread.is_alive() for thread in self._threads)

    def store_secrets(self):
        for user in self._tokens:
            self._call(user, "PUT", f"/secrets/{SECRET}", {"value": "nothing much"})

    def begin(self, plan, delay):
        self._threads.append(threading.Thread(target=self._act, args=(plan, delay), daemon=True))
        self._threads[-1].start()

    def _act(self, plan, delay):
        time.sleep(delay)
        if job := self._call(plan.user, "POST", "/jobs", plan.body(), {"Idempotency-Key": plan.name}):
            self.accepted[plan.name] = job["id"]
            if plan.cancel_after is not None:
                time.sleep(plan.cancel_after)
                self._call(plan.user, "POST", f"/jobs/{job['id']}/cancel")

    def _call(self, user, method, path, body=None, headers=None):
        headers = {"Authorization": f"Bearer {self._tokens[user]}", **(headers or {})}
        for _ in range(_TRIES):
            url = f"http://{HOST}:{next(self._ports)}/api/v1{path}"
            try:
                reply = self._http.request(method, url, json=body, headers=headers)
            except urllib3.exceptions.HTTPError as error:
                trouble = str(error)
            else:
                if reply.status < 300:
                    return reply.json()
                trouble = f"{reply.status} {reply.data[:300]}"
                if reply.status < 500:
                    break
            self.repeats += 1
            if self._stopping.wait(_PAUSE_SECONDS):
                break
        self.refusals.append(f"{method} {path} for {user}: {trouble}")
        return None
