"""Makes a process of the stack kill itself between two steps, by wrapping the functions that take them.

The drill arms a point by writing a file. The first process to get there renames the file, and dies.
"""

import os
import pkgutil
import signal
import sys
import threading
from dataclasses import replace
from functools import partial, wraps
from pathlib import Path
from typing import NamedTuple

from django.apps import AppConfig
from django.conf import settings


class Point(NamedTuple):
    within: str
    moment: str
    step: str
    plural: str = ""  # If set, a call to the cluster matches only for this kind of object.


SUBMIT, ADMIT, TRACK = (
    "jobs.actions.submit.job_submit",
    "jobs.scheduler.cycle.run_cycle",
    "jobs.reconciler.attempts.reconcile_attempts",
)
CANCEL, CLOSE = "jobs.api.views.JobCancelView.post", "jobs.lifecycle.transitions.attempt_close"
CREATE, DELETE = "kube.client.Connection.create", "kube.client.Connection.delete"
SEND = "jobs.reconciler.creation._CreateBatch.create"  # This step runs on a thread of its own.
KEEP_LOGS, WAKE = "jobs.reconciler.log_collector.collect_logs", "core.tasks.wake"

POINTS = {
    "submit: checked": Point(SUBMIT, "after", "jobs.forecasting.forecaster.get_forecaster"),
    "submit: inserted, not committed": Point(SUBMIT, "before", WAKE),
    "submit: committed, nobody woken": Point(SUBMIT, "before", "runner.celery_tasks.send_task"),
    "submit: done, not answered": Point(SUBMIT, "after", SUBMIT),
    "admit: planned": Point(ADMIT, "after", "jobs.scheduler.published.publish"),
    "admit: quota charged, no attempt": Point(ADMIT, "after", "quotas.allocations.allocations_open"),
    "admit: attempt stored, not committed": Point(ADMIT, "after", "jobs.lifecycle.transitions.jobs_admit"),
    "admit: committed": Point(ADMIT, "after", "jobs.scheduler.cycle.ClusterScheduler.commit"),
    "create: Queue checked": Point(TRACK, "after", "jobs.reconciler.creation.JobCreator._prepare"),
    "create: noted, not sent": Point(SEND, "before", CREATE, "jobs"),
    "create: created, UID not stored": Point(SEND, "after", CREATE, "jobs"),
    "create: UID stored": Point(TRACK, "after", "jobs.reconciler.creation.created_jobs_record"),
    "create: Secret not sent": Point(TRACK, "before", CREATE, "secrets"),
    "create: Secret created, not noted": Point(TRACK, "after", CREATE, "secrets"),
    "finish: end seen, not stored": Point(TRACK, "before", "jobs.lifecycle.transitions.attempt_stop"),
    "finish: outcome stored": Point(TRACK, "after", "jobs.lifecycle.transitions.attempt_stop"),
    "finish: delete not sent": Point(DELETE, "before", DELETE, "jobs"),
    "finish: deleted": Point(DELETE, "after", DELETE, "jobs"),
    "finish: pods gone, quota held": Point(TRACK, "before", CLOSE),
    "finish: quota released, not committed": Point(CLOSE, "after", "quotas.allocations.allocations_close"),
    "finish: closed": Point(TRACK, "after", CLOSE),
    "finish: log ended, not packed": Point(KEEP_LOGS, "after", "jobs.logs.writing.log_finish"),
    "cancel: stored, not committed": Point(CANCEL, "before", WAKE),
    "cancel: done, not answered": Point(CANCEL, "after", CANCEL),
}


def trigger_path(home, name):
    """The file holds `process`, or `service` to kill the whole process group."""
    return Path(home) / f"crash at {name}"


class CrashPoints(AppConfig):
    name = "tests.drill"

    def ready(self):
        for step in {name for point in POINTS.values() for name in (point.within, point.step)}:
            _wrap(step)


class _Calls(threading.local):
    def __init__(self):
        self.open = []


_calls = _Calls()


def _wrap(step):
    """Fails if the function has been renamed, so that a point cannot drop out unseen."""
    owner, _, name = step.rpartition(".")
    holder = pkgutil.resolve_name(owner)
    original = getattr(holder, name)

    @wraps(original)
    def wrapped(*args, **kwargs):
        pass_point = partial(_pass_point, step, args)
        _calls.open.append(step)
        try:
            pass_point("before")
            result = original(*args, **kwargs)
            pass_point("after")
            return result
        finally:
            _calls.open.pop()

    setattr(holder, name, wrapped)
    tasks = pkgutil.resolve_name("runner.registry.TASKS")
    tasks |= {task: replace(spec, function=wrapped) for task, spec in tasks.items() if spec.function is original}
    for module in list(sys.modules.values()):  # Other modules may have imported the function by name.
        if getattr(module, "__dict__", {}).get(name) is original:
            setattr(module, name, wrapped)


def _pass_point(step, args, moment):
    for name, point in POINTS.items():
        here = (point.step, point.moment) == (step, moment) and point.within in _calls.open
        if here and (not point.plural or args[1].plural == point.plural):
            _die_if_armed(trigger_path(settings.BERTH_HOME, name))


def _die_if_armed(trigger):
    try:
        extent = trigger.rename(f"{trigger} (fired)").read_text()
    except FileNotFoundError:
        return
    if extent == "service":
        os.killpg(os.getpgrp(), signal.SIGKILL)
    os.kill(os.getpid(), signal.SIGKILL)
