"""How long successful jobs took, for the planner's run-time estimates."""

import hashlib
import json
from collections.abc import Iterable

from jobs.models import Job, RunHistory
from jobs.policy import Policies
from planning.quota import Owner
from planning.runtimes import PROJECT_RUNS_KEPT, SIMILAR_RUNS_KEPT, History, PastRun, project_estimate


def work_key(owner: Owner, image: str, command: str) -> str:
    return hashlib.sha256(json.dumps([*owner, image, command]).encode()).hexdigest()


def run_history_record(*, job: Job, seconds: float) -> None:
    run = [job.device_type.name, job.devices, round(seconds)]
    for key, most in ((_project_key(job.project_id), PROJECT_RUNS_KEPT), (job.work_key, SIMILAR_RUNS_KEPT)):
        RunHistory.objects.get_or_create(key=key)
        history = RunHistory.objects.select_for_update().get(key=key)
        history.runs = [*history.runs, run][-most:]
        history.save()


class RunHistories:
    """For some pieces of work, each a project and a work key, in one query."""

    def __init__(self, work: Iterable[tuple[int, str]], policies: Policies) -> None:
        wanted = set(work)
        projects = {project for project, _ in wanted}
        rows = RunHistory.objects.filter(key__in={key for _, key in wanted} | set(map(_project_key, projects)))
        runs = {key: tuple(PastRun(*run) for run in each) for key, each in rows.values_list("key", "runs")}
        of_projects = {
            project: project_estimate(runs.get(_project_key(project), ()), policies.policy(project).default_run_seconds)
            for project in projects
        }
        self._histories = {key: History(runs.get(key, ()), of_projects[project]) for project, key in wanted}

    def get(self, key: str) -> History:
        return self._histories[key]


def _project_key(project: int) -> str:
    return f"project {project}"
