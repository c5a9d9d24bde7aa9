"""How long successful jobs took, for the planner's run-time estimates."""

import hashlib
import json
from collections.abc import Iterable

from jobs.models import Job, RunHistory
from jobs.policy import Policies
from planning.quota import Owner
from planning.runtimes import PROJECT_RUNS_KEPT, SIMILAR_RUNS_KEPT, History, PastRun, ascending_seconds


def work_key(owner: Owner, image: str, command: str) -> str:
    """Identifies jobs that do the same work, and so share a run history."""
    return hashlib.sha256(json.dumps([*owner, image, command]).encode()).hexdigest()


def run_history_record(*, job: Job, seconds: float) -> None:
    run = [job.device_type.name, job.devices, round(seconds)]
    for key, limit in ((_project_key(job.project_id), PROJECT_RUNS_KEPT), (job.work_key, SIMILAR_RUNS_KEPT)):
        RunHistory.objects.get_or_create(key=key)
        history = RunHistory.objects.select_for_update().get(key=key)
        history.runs = [*history.runs, run][-limit:]
        history.save()


def load_run_histories(work: Iterable[tuple[int, str]], policies: Policies) -> dict[str, History]:
    """Takes pairs of a project and a work key, and returns the history of each key. It makes one query."""
    pairs = set(work)
    projects = {project for project, _ in pairs}
    rows = RunHistory.objects.filter(key__in={key for _, key in pairs} | set(map(_project_key, projects)))
    runs = {key: tuple(PastRun(*run) for run in stored) for key, stored in rows.values_list("key", "runs")}
    of_project = {
        project: (ascending_seconds(runs.get(_project_key(project), ())), policies.policy(project).default_run_seconds)
        for project in projects
    }
    return {key: History(runs.get(key, ()), *of_project[project]) for project, key in pairs}


def _project_key(project: int) -> str:
    return f"project {project}"
