"""A pod as its kubelet sees it."""

import time

from sandbox.objects import Json, condition_of, dig, parse_timestamp, timestamp
from sandbox.standins.containers import Container


class PodRun:
    def __init__(self, pod: Json) -> None:
        self.pod = pod
        init = pod["spec"].get("initContainers") or []
        waiting = {"reason": "PodInitializing" if init else "ContainerCreating"}
        self.init = [Container(spec, is_init=True, waiting=waiting) for spec in init]
        self.main = [Container(spec, is_init=False, waiting=waiting) for spec in pod["spec"]["containers"]]
        self.containers = self.init + self.main
        start = dig(pod, "status.startTime")
        self.accepted_at = parse_timestamp(start) if start else time.time()
        self.announced = bool(start)
        self.mounted = False
        self.stopping_since: float | None = None
        self.past_deadline = False
        self.written: Json | None = None
        self.rotated_lines: dict[str, int] = {}  # by container: how many are in files that are no longer served

    def rotate_logs(self) -> None:
        self.rotated_lines = {container.name: len(container.output()) for container in self.containers}

    def startable(self) -> list[Container]:
        """Init containers start one after another, then the others all at once."""
        for container in self.init:
            if container.succeeded or (container.is_sidecar and container.process):
                continue
            return [] if container.process or container.outcome else [container]
        return [container for container in self.main if not container.process and not container.outcome]

    def wants_restart(self, container: Container) -> bool:
        if container.outcome is None or self.stopping_since or container.is_sidecar:
            return False
        policy = self.pod["spec"].get("restartPolicy", "Always")
        return policy == "Always" and not container.is_init if container.succeeded else policy != "Never"

    def work_is_over(self) -> bool:
        init_failed = any(c.outcome and not c.succeeded and not c.is_sidecar for c in self.init)
        return init_failed or all(container.outcome for container in self.main)

    def is_running(self) -> bool:
        return any(container.is_running for container in self.containers)

    def stop(self) -> None:
        for container in self.containers:
            container.stop()

    def phase(self) -> str:
        if (self.work_is_over() or self.stopping_since) and not self.is_running():
            return "Succeeded" if all(c.succeeded for c in self.main) and not self.past_deadline else "Failed"
        return "Running" if all(c.process or c.outcome or c.restarts for c in self.main) else "Pending"

    def status(self) -> Json:
        ready = all(container.is_running for container in self.main)
        initialized = all(
            container.succeeded or (container.is_sidecar and container.process) for container in self.init
        )
        truths = {"Initialized": initialized, "Ready": ready, "ContainersReady": ready, "PodScheduled": True}
        status = {
            "phase": self.phase(),
            "startTime": timestamp(self.accepted_at),
            "conditions": [self._condition(kind, str(bool(truth))) for kind, truth in truths.items()],
            "containerStatuses": [container.status() for container in self.main],
        }
        if self.init:
            status["initContainerStatuses"] = [container.status() for container in self.init]
        if self.past_deadline:
            status["reason"] = "DeadlineExceeded"
            status["message"] = "Pod was active on the node longer than the specified deadline"
        return status

    def _condition(self, kind: str, status: str) -> Json:
        old = condition_of(self.pod, kind)
        since = old.get("lastTransitionTime") if old.get("status") == status else None
        return {"type": kind, "status": status, "lastTransitionTime": since or timestamp()}
