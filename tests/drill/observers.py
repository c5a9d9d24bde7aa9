"""What the cluster saw, recorded without asking Berth."""

import math
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from urllib3.exceptions import HTTPError

from sandbox import ApiError, Scripted
from sandbox.demo_data import GPU
from sandbox.objects import is_finished
from tests.drill.workload import PROJECT_OF
from tests.support.lab import prepares_pod

_COLLECTIONS = (
    "/apis/batch.volcano.sh/v1alpha1/jobs",
    "/apis/scheduling.volcano.sh/v1beta1/podgroups",
    "/api/v1/pods",
    "/api/v1/secrets",
    "/api/v1/services",
    "/api/v1/configmaps",
)


@dataclass
class Start:
    plan: str
    attempt: int
    pod: str
    devices: int
    began: float
    ended: float


class RecordingRuntime:
    """The kubelet's runtime: acts out each job's plan, and notes every container that it starts."""

    def __init__(self, plans):
        self.plans, self.starts = plans, []

    def start(self, launch):
        if prepares_pod(launch):
            return Scripted(launch, seconds=0)
        plan, metadata = self.plans[launch.env["DRILL_PLAN"]], launch.pod["metadata"]
        attempt = int(metadata["labels"]["berth/attempt"])
        earlier_runs = {start.attempt for start in self.starts if start.plan == plan.name} - {attempt}
        fails = len(earlier_runs) < plan.failures
        # The other workers of a failing job hang, as they do in a collective that has lost a rank.
        seconds = math.inf if fails and metadata["labels"]["volcano.sh/task-index"] != "0" else plan.seconds
        began = launch.started_at
        self.starts.append(Start(plan.name, attempt, metadata["name"], _devices(launch.pod), began, began + seconds))
        return _Recorded(self.starts[-1], launch, [(0, b"training")], seconds=seconds, exit_code=int(fails))


class _Recorded(Scripted):
    def __init__(self, start, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self._start = start

    def stop(self):
        super().stop()
        self._start.ended = min(self._start.ended, time.time())


class PodCounter:
    """The most devices that each user's and each project's live pods asked for in any one listing."""

    def __init__(self, api, plans):
        self.peaks, self._api, self._plans = Counter(), api, plans

    def look(self):
        with suppress(HTTPError, ApiError):  # The server is down.
            held = Counter()
            for pod in self._api.list("/api/v1/pods"):
                if not is_finished(pod):
                    variables = {each["name"]: each.get("value") for each in pod["spec"]["containers"][0]["env"]}
                    user = self._plans[variables["DRILL_PLAN"]].user
                    held.update({user: _devices(pod), PROJECT_OF[user]: _devices(pod)})
            self.peaks |= held


def leftovers(api):
    """By namespace, not by Berth's labels, which an orphan might lack."""
    return [
        f"{collection.rpartition('/')[2]}/{item['metadata']['name']}"
        for collection in _COLLECTIONS
        for item in api.list(collection)
        if item["metadata"]["namespace"].startswith("berth-")
    ]


def _devices(pod):
    return sum(int(container["resources"]["limits"].get(GPU, 0)) for container in pod["spec"]["containers"])
