"""Times the handover on a real API server: from the end of a job's pod until its successor's Volcano Job exists.

    python -m benchmarks.handover [--database mariadb] [--nodes 500 --queued 2000] [--rounds 15]

Each node runs one job of 8 GPUs, and the successor waits either for those cards or for their quota. Berth runs as
`berth-admin serve`. The bare side is a watch that creates the same Volcano Job as soon as it sees the pod end.

The benchmark does the kubelet's part, and no container writes a log. It does Volcano's part too, unless the folder
VOLCANO_BIN has Volcano's programs. Then it also times how long the cards stay idle, until the successor's pod is bound.
"""

import os
import statistics
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from copy import deepcopy
from typing import Any, NamedTuple

from benchmarks import generated_objects, harness
from benchmarks.admission import BODY, open_queue, set_site_up
from kube import kinds, labels
from kube.client import Connection, connect
from kube.informer import Source, Watch
from kube.kinds import Kind
from kube.objects import Named, Pod
from sandbox import Api, ApiError
from tests.support.controlplane import ControlPlane

TARGET_SECONDS = 0.25
_NAMESPACE, _BARE = "berth-vision", "bare"
_MEMBERS = 20
_PAUSE_SECONDS = 1.5  # Berth takes in the successor's start before the next job ends.


class Handover(NamedTuple):
    """Seconds from the end of the pod."""

    created: float
    bound: float


class Cluster:
    """Watches for Volcano Jobs and bound pods, and changes pods as Volcano and the kubelet would."""

    def __init__(self, api: Api, connection: Connection, *, has_volcano: bool) -> None:
        self.api, self.connection, self.has_volcano = api, connection, has_volcano
        self.created: dict[str, float] = {}  # When each of Berth's Volcano Jobs was first seen, in order.
        self.bound: dict[str, float] = {}  # By pod.

    @contextmanager
    def watching(self, kind: Kind[Any], namespace: str, on_change: Callable[[Any], None]) -> Iterator[None]:
        ready = threading.Event()
        source = Source(kind, lambda item, _deleted: on_change(item), lambda _items: None, namespace=namespace)
        watch = Watch(self.connection, source, cluster="main", on_sync=ready.set)
        watch.start()
        try:
            harness.wait_for(ready.is_set, "the watch")
            yield
        finally:
            watch.stop()

    def record_job(self, job: Named) -> None:
        self.created.setdefault(job.metadata.name, time.perf_counter())

    def record_pod(self, pod: Pod) -> None:
        if pod.spec.node_name:
            self.bound.setdefault(pod.metadata.name, time.perf_counter())

    def start(self, name: str) -> float:
        """Makes the job run, and returns when its pod was bound."""
        from jobs.manifests import pod_names
        from jobs.models import Attempt

        attempt = Attempt.objects.get(name=name)
        template, (pod,) = attempt.manifest["spec"]["tasks"][0]["template"], pod_names(attempt.manifest)
        spec = template["spec"] | {"nodeName": attempt.assignments[0]["node"]}

        def create_pod() -> bool:
            with suppress(ApiError):  # The ResourceQuota's use may still include the pod that has ended.
                body = {"metadata": template["metadata"] | {"name": pod}, "spec": spec}
                return bool(self.api.post(kinds.PODS.path(_NAMESPACE), body))
            return False

        if not self.has_volcano:
            harness.wait_for(create_pod, "the API server to accept the pod")
        harness.wait_for(lambda: pod in self.bound, "the pod to be bound", every=0.02)
        self._set_phases(name, pod, "Running", "Running")
        return self.bound[pod]

    def end(self, name: str) -> float:
        """Ends the job's pod, and returns the moment before that."""
        pod = next(each for each in self.bound if each.startswith(f"{name}-"))
        began = time.perf_counter()
        self._set_phases(name, pod, "Succeeded", "Completed")
        return began

    def _set_phases(self, job: str, pod: str, of_pod: str, of_job: str) -> None:
        self.api.patch(f"{kinds.PODS.path(_NAMESPACE, pod)}/status", {"status": {"phase": of_pod}})
        if not self.has_volcano:
            self.api.patch(f"{kinds.JOBS.path(_NAMESPACE, job)}/status", {"status": {"state": {"phase": of_job}}})


def main() -> None:
    parser = harness.command_line(__doc__)
    parser.add_argument("--nodes", type=int, default=8, help="each with one running job, at most 500")
    parser.add_argument("--queued", type=int, default=0, help="jobs that wait, besides one for each handover")
    parser.add_argument("--rounds", type=int, default=15, help="handovers of each kind")
    options = parser.parse_args()
    has_volcano, nodes = bool(os.environ.get("VOLCANO_BIN")), options.nodes
    with harness.site(options.database) as folder, ControlPlane(folder / "plane") as plane, ExitStack() as stack:
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(lambda index: plane.api.load([generated_objects.node(index, model="T4")]), range(nodes)))
        set_site_up(str(plane.kubeconfig), devices=nodes * 16)
        if has_volcano:
            from tests.support.nodes import volcano

            stack.enter_context(volcano(plane))
        else:
            open_queue(plane.api, _NAMESPACE)
        cluster = Cluster(plane.api, connect(str(plane.kubeconfig)), has_volcano=has_volcano)
        stack.enter_context(cluster.watching(kinds.JOBS, _NAMESPACE, cluster.record_job))
        stack.enter_context(cluster.watching(kinds.PODS, _NAMESPACE, cluster.record_pod))
        stack.enter_context(harness.served())
        running = _fill(cluster, nodes, queued=options.queued + 2 * options.rounds)
        results = {"the cards": [_hand_over(cluster, running) for _ in range(options.rounds)]}
        _leave_only_quota_short(cluster, nodes)
        results["the quota"] = [_hand_over(cluster, running) for _ in range(options.rounds)]
        bare = statistics.median(_time_bare(cluster, options.rounds))

    title = f"Handover, {options.database}, {nodes:,} nodes, {options.queued:,} more queued"
    print(f"| {title} | Bare | Median | Longest | Within {TARGET_SECONDS} s |{' Cards idle |' * has_volcano}")
    print("|---" * (5 + has_volcano) + "|")
    for name, handovers in results.items():
        seconds = [each.created for each in handovers]
        times = " | ".join(f"{each * 1000:.0f} ms" for each in (bare, statistics.median(seconds), max(seconds)))
        idle = f" {statistics.median(each.bound for each in handovers):.1f} s |" if has_volcano else ""
        met = harness.verdict(statistics.median(seconds) <= TARGET_SECONDS)
        print(f"| The successor waits for {name} | {times} | {met} |{idle}")


def _fill(cluster: Cluster, nodes: int, *, queued: int) -> deque[str]:
    """Runs a job on each node, and queues more for several members. Returns the running Volcano Jobs."""
    from more_itertools import chunked, distribute

    from accounts.models import Membership, Project, User
    from jobs.actions.submit import job_submit
    from jobs.codes import State
    from jobs.models import Job
    from jobs.spec import JobSpec

    def submit(user: User, count: int) -> None:
        for batch in chunked(range(count), 500):
            size = {"devices_per_node": 8, "time_limit_seconds": 7200, "array_indices": f"1-{len(batch)}"}
            job_submit(user=user, spec=JobSpec(project="vision", device_type="T4", **size, **BODY))

    submit(User.objects.get(), nodes)
    harness.wait_for(lambda: len(cluster.created) == nodes, "the first Volcano Jobs")
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(cluster.start, list(cluster.created)))
    harness.wait_for(lambda: Job.objects.filter(state=State.RUNNING).count() == nodes, "the first jobs to run")
    for number, jobs in enumerate(distribute(_MEMBERS, range(queued))):
        user = User.objects.create(username=f"member-{number}")
        Membership.objects.create(project=Project.objects.get(), user=user)
        submit(user, len(list(jobs)))
    time.sleep(5)
    return deque(cluster.created)


def _leave_only_quota_short(cluster: Cluster, nodes: int) -> None:
    """Lowers the project's quota to what it uses, and adds a node that stays idle."""
    from quotas.models import ProjectQuota

    ProjectQuota.objects.update(devices=nodes * 8)
    cluster.api.load([generated_objects.node(nodes, model="T4")])
    time.sleep(5)


def _hand_over(cluster: Cluster, running: deque[str]) -> Handover:
    time.sleep(_PAUSE_SECONDS)
    known = len(cluster.created)
    ended = cluster.end(running.popleft())
    harness.wait_for(lambda: len(cluster.created) > known, "the successor", every=0.02)
    (successor,) = list(cluster.created)[known:]
    running.append(successor)
    return Handover(cluster.created[successor] - ended, cluster.start(successor) - ended)


def _time_bare(cluster: Cluster, rounds: int) -> list[float]:
    from jobs.models import Attempt

    manifest, seconds = Attempt.objects.earliest("pk").manifest, []
    manifest["metadata"]["namespace"] = _BARE
    manifest["metadata"]["labels"][labels.INSTALLATION] = _BARE  # Berth leaves these alone.
    cluster.api.ensure("/api/v1/namespaces", {"metadata": {"name": _BARE}})

    def create_successor(pod: Pod) -> None:
        if pod.finished:
            successor = deepcopy(manifest)
            successor["metadata"]["name"] = pod.metadata.name
            cluster.connection.create(kinds.JOBS, successor, namespace=_BARE)

    with cluster.watching(kinds.PODS, _BARE, create_successor), cluster.watching(kinds.JOBS, _BARE, cluster.record_job):
        for name in (f"bare-{number}" for number in range(rounds)):
            spec = {"containers": [{"name": "main", "image": BODY["image"]}]}
            cluster.api.post(kinds.PODS.path(_BARE), {"metadata": {"name": name}, "spec": spec})
            time.sleep(0.2)
            began = time.perf_counter()
            cluster.api.patch(f"{kinds.PODS.path(_BARE, name)}/status", {"status": {"phase": "Succeeded"}})
            harness.wait_for(lambda name=name: name in cluster.created, "the bare successor", every=0.02)  # type: ignore[misc]
            seconds.append(cluster.created[name] - began)
    return seconds


if __name__ == "__main__":
    main()
