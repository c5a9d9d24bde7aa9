"""Defines the faults. Each breaks something, repairs it, and returns whether it took effect."""

import threading
import time
from functools import partial
from typing import NamedTuple

from kube.client import READ_SECONDS
from tests.drill.crashpoints import POINTS, trigger_path
from tests.support.processes import wait_until
from tests.support.proxies import refusal

_TRIGGER_SECONDS = 40  # A fault waits this long for its moment, which covers a timeout and then a dead worker's lease.
_PAST_THE_TIMEOUT = READ_SECONDS + 1


class Fault(NamedTuple):
    target: str  # Faults overlap, but never two with one target.
    inject: object


def crash_at(point, stack, rng):
    trigger, draft = trigger_path(stack.home, point), stack.home / f"draft of {point}"
    draft.write_text(rng.choice(["process", "service"]))
    draft.rename(trigger)
    wait_until(lambda: not trigger.exists(), _TRIGGER_SECONDS)
    try:
        trigger.unlink()
    except FileNotFoundError:
        return True
    return False


def kill(role, stack, rng):
    time.sleep(rng.uniform(0, 4))
    return rng.choice([service for service in stack.services if service.role == role]).kill()


def second_beat(stack, rng):
    with stack.service("beat", f"beat-{time.time_ns()}") as beat:
        sending = wait_until(beat.is_healthy, _TRIGGER_SECONDS, pause=0.5)
        time.sleep(rng.uniform(5, 10))
    return sending


def flush_redis(stack, rng):
    for _ in range(5):
        time.sleep(rng.uniform(0, 1))
        stack.redis.flush()
    return True


def restart(target, stack, rng, *, kill):
    server = getattr(stack, target)
    time.sleep(rng.uniform(0, 3))
    server.stop(kill=kill)
    time.sleep(rng.uniform(1, 5))
    server.start()
    return True


def api_down(stack, rng):
    time.sleep(rng.uniform(0, 3))
    stack.plane.stop_api_server()
    stack.proxy.stop()
    time.sleep(rng.uniform(1, 5))
    stack.plane.start_api_server()
    stack.proxy.start()
    return True


def _intercept(stack, matches, answer, seconds):
    """Lets `answer` handle every request that matches, for `seconds` from the first one."""
    fired = threading.Event()

    def fault(request, forward):
        if not matches(request):
            return forward()
        fired.set()
        return answer(forward)

    stack.proxy.fault = fault
    if fired.wait(_TRIGGER_SECONDS):
        time.sleep(seconds)
    stack.proxy.fault = None
    return fired.is_set()


def api_hangs(stack, rng):
    def hang(forward):
        time.sleep(_PAST_THE_TIMEOUT)
        return refusal(504)

    return _intercept(stack, lambda request: True, hang, rng.uniform(3, 10))


def api_answers(status, methods, stack, rng):
    """Not every request is refused, or Berth would never get past its first read to a write."""

    def matches(request):
        return request.method in methods and rng.random() < (0.3 if request.method == "GET" else 0.8)

    return _intercept(stack, matches, lambda forward: refusal(status), rng.uniform(4, 14))


def _creates_a_job(request):
    return request.method == "POST" and request.parts[-1] == "jobs" and "dryRun" not in request.query


def create_unanswered(stack, rng, *, lands_after):
    def hang(forward):
        time.sleep(lands_after)
        forward()
        time.sleep(_PAST_THE_TIMEOUT - lands_after)
        return refusal(504)

    return _intercept(stack, _creates_a_job, hang, 1)


def create_denied_though_done(stack, rng):
    """This happens when etcd commits a write after the API server has stopped waiting for it."""

    def deny(forward):
        time.sleep(3)
        forward()
        return refusal(500)

    return _intercept(stack, _creates_a_job, deny, 12)


_READS, _WRITES = ("GET",), ("POST", "DELETE", "PATCH")

FAULTS = {
    **{f"kill -9 at {point}": Fault(point, partial(crash_at, point)) for point in POINTS},
    **{
        f"kill -9 {role}": Fault(role, partial(kill, role))
        for role in ("web", "worker", "collector", "planner", "beat")
    },
    "two beats": Fault("beat", second_beat),
    "Redis flushed": Fault("redis", flush_redis),
    "Redis restarted": Fault("redis", partial(restart, "redis", kill=True)),
    "database restarted": Fault("database", partial(restart, "database", kill=False)),
    "database kill -9": Fault("database", partial(restart, "database", kill=True)),
    "API server down": Fault("api", api_down),
    "API server hangs": Fault("api", api_hangs),
    "API server answers 409": Fault("api", partial(api_answers, 409, _WRITES)),
    "API server answers 410": Fault("api", partial(api_answers, 410, _READS)),
    "API server answers 429": Fault("api", partial(api_answers, 429, _READS + _WRITES)),
    "API server answers 500": Fault("api", partial(api_answers, 500, _READS + _WRITES)),
    "create times out but succeeded": Fault("api", partial(create_unanswered, lands_after=0)),
    "create times out and lands late": Fault("api", partial(create_unanswered, lands_after=READ_SECONDS - 2)),
    "create answers 500 but succeeded": Fault("api", create_denied_though_done),
}
