"""TF_CONFIG names equal workers, or a chief, workers and parameter servers."""

import json

from jobs.manifests.launchers.base import LOOPBACK, Gang, Launch, Task
from planning.free_resources import Role

PORT = 2222


def plan(gang: Gang) -> Launch:
    plugins = gang.plugins(tensorflow=[f"--port={PORT}"])
    if gang.servers:
        # The others serve the chief until they are stopped.
        tasks = [*gang.led_by("chief", ends_the_job=True), Task("ps", gang.servers, role=Role.SERVER)]
        return Launch(tasks, plugins, one_process=True)
    if gang.nodes > 1:
        return Launch(gang.workers(), plugins, one_process=True)
    # Volcano's plugin gives a pod on its own no TF_CONFIG.
    alone = {"cluster": {"worker": [f"{LOOPBACK}:{PORT}"]}, "task": {"type": "worker", "index": 0}}
    return Launch(gang.workers(), plugins, {"TF_CONFIG": json.dumps(alone)}, one_process=True)
