"""Times admission into Volcano on a real API server, against a bare client loop that creates the same objects.

    python -m benchmarks.admission [--database mariadb] [--nodes 500] [--rounds 3]

Berth's side runs from queued rows to Volcano Jobs, through `berth-admin serve`. Admission pauses at 500 unbound jobs,
so after each round the benchmark makes their pods and they stay running: 20 rounds end with 10,000 running jobs.
Volcano and its webhooks are on neither side, and no container writes a log.
"""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.utils import timezone

from benchmarks import generated_objects, harness
from kube import kinds, labels
from kube.client import Connection, connect
from sandbox import Api
from tests.support.controlplane import ControlPlane

BODY: dict[str, Any] = {"name": "bench", "image": "pytorch/pytorch", "command": "python train.py"}
_BARE = "bare"
_QUIET_TASKS = ("track", "sweep", "keep_logs", "pack_logs", "notify", "mirror")


@dataclass(frozen=True)
class Bench:
    api: Api
    connection: Connection
    client: harness.Client


def main() -> None:
    parser = harness.command_line(__doc__)
    parser.add_argument("--nodes", type=int, default=500, help="of 8 GPUs each; more are added if the jobs need them")
    parser.add_argument("--jobs", type=int, default=500, help="in a round, at most 500")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--singles", type=int, default=20, help="jobs that are timed from their POST")
    options = parser.parse_args()
    in_all = options.jobs * options.rounds + options.singles
    nodes = max(options.nodes, in_all // 8 + 1)
    with harness.site(options.database) as folder, ControlPlane(folder / "plane") as plane:
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(lambda index: plane.api.load([generated_objects.node(index, model="T4")]), range(nodes)))
        token = set_site_up(str(plane.kubeconfig), devices=nodes * 8)
        open_queue(plane.api, "berth-vision")
        with harness.served() as port:
            bench = Bench(plane.api, connect(str(plane.kubeconfig)), harness.Client(port, token))
            _time_one(bench)  # A project's first job also brings its namespace and its ResourceQuota.
            _run_all(bench)
            rounds = [_round(bench, options.jobs) for _ in range(options.rounds)]
            waits = [_time_one(bench) for _ in range(options.singles - 1)]
            _run_all(bench)
            quiet = _quiet_costs()

    print(f"| Admission, {options.database}, {nodes:,} nodes | Bare loop | Berth | Ratio | At least 0.5 |")
    print("|---|---|---|---|---|")
    for number, (bare, berth) in enumerate(rounds):
        name, ratio = f"{options.jobs} jobs, {number * options.jobs + 1:,} running", bare / berth
        rates = f"{options.jobs / bare:.0f} a second | {options.jobs / berth:.0f} a second"
        print(f"| {name} | {rates} | {ratio:.2f} | {harness.verdict(ratio >= 0.5)} |")
    print("\n| From the POST to the Volcano Job | Median | Longest | Within 1 s |\n|---|---|---|---|")
    times = f"{statistics.median(waits) * 1000:.0f} ms | {max(waits) * 1000:.0f} ms"
    print(f"| {len(waits)} jobs, one at a time | {times} | {harness.verdict(max(waits) <= 1)} |")
    from runner.registry import TASKS

    print(f"\n| Task, with {in_all:,} jobs running quietly | A run | Every |\n|---|---|---|")
    for name, seconds in quiet.items():
        print(f"| `{name}` | {seconds * 1000:.0f} ms | {TASKS[name].period} s |")


def set_site_up(kubeconfig: str, *, devices: int) -> str:
    from accounts.models import Membership, Project, User
    from accounts.tokens import token_create
    from quotas.models import ProjectCluster, ProjectQuota
    from resources.collector.poller import collect
    from resources.models import Cluster, DeviceType

    cluster = Cluster.objects.create(name="main", kubeconfig=kubeconfig, placement_timeout_seconds=3600)
    collect(cluster)
    project, user = Project.objects.create(name="vision"), User.objects.create(username="owner")
    Membership.objects.create(project=project, user=user)
    ProjectCluster.objects.create(project=project, cluster=cluster)
    ProjectQuota.objects.create(project=project, device_type=DeviceType.objects.get(name="T4"), devices=devices)
    return token_create(user=user)[1]


def _round(bench: Bench, jobs: int) -> tuple[float, float]:
    """Returns the seconds that the bare loop takes, and the seconds that Berth takes."""
    from accounts.models import User
    from core.tasks import Task, wake
    from jobs.actions.submit import job_submit
    from jobs.models import Attempt, Job
    from jobs.spec import JobSpec
    from resources.models import Inventory

    spec = JobSpec(project="vision", device_type="T4", devices_per_node=1, array_indices=f"1-{jobs}", **BODY)
    with transaction.atomic():
        # On a stale inventory the submission admits nothing, and so leaves all the jobs to the scheduler.
        collected_at = Inventory.objects.select_for_update().get().collected_at
        Inventory.objects.update(collected_at=None)
        first = job_submit(user=User.objects.get(), spec=spec).job
        Inventory.objects.update(collected_at=collected_at)
        first.array_jobs.update(not_before=timezone.now() + timedelta(days=1))
    time.sleep(1)
    began = timezone.now()
    Job.objects.filter(array=first).update(not_before=None)
    wake(Task.ADMIT, first.cluster_id)
    created = Attempt.objects.filter(job__array=first).exclude(uid="")
    harness.wait_for(lambda: created.count() == jobs, "the Volcano Jobs", every=0.25)
    berth = (max(filter(None, created.values_list("created_at", flat=True))) - began).total_seconds()
    manifests = list(created.values_list("manifest", flat=True))
    _run_all(bench)

    bench.api.ensure("/api/v1/namespaces", {"metadata": {"name": _BARE}})
    for manifest in manifests:  # The copies get another installation's label, so that Berth leaves them alone.
        manifest["metadata"]["namespace"] = _BARE
        manifest["metadata"]["labels"][labels.INSTALLATION] = _BARE
    start = time.perf_counter()
    for manifest in manifests:
        bench.connection.create(kinds.JOBS, manifest, namespace=_BARE)
    return time.perf_counter() - start, berth


def _time_one(bench: Bench) -> float:
    """Times one job from its POST until Berth has the API server's answer to the create."""
    from jobs.models import Attempt

    time.sleep(0.3)
    began = timezone.now()
    reply = bench.client.send(
        "POST", "/api/v1/jobs", {"project": "vision", "deviceType": "T4", "devicesPerNode": 1, **BODY}
    )
    if reply.status != 201:
        raise RuntimeError(reply.content.decode())
    created = Attempt.objects.filter(job=reply.json["id"]).exclude(uid="")
    harness.wait_for(created.exists, "the Volcano Job", every=0.05)
    return (max(filter(None, created.values_list("created_at", flat=True))) - began).total_seconds()


def open_queue(api: Api, name: str) -> None:
    """Creates the project's Queue already open, as no Volcano runs here to open it."""
    from resources.models import installation_key

    metadata = {"name": name, "labels": {labels.INSTALLATION: installation_key()}}
    queue = {
        "apiVersion": "scheduling.volcano.sh/v1beta1",
        "kind": "Queue",
        "metadata": metadata,
        "spec": {"weight": 1},
    }
    api.load([queue | {"status": {"state": "Open"}}])


def _run_all(bench: Bench) -> None:
    """Does for each unbound job what Volcano and the kubelet would, and waits until Berth has taken that in."""
    from jobs.codes import IN_PROGRESS
    from jobs.manifests import pod_names
    from jobs.models import Attempt, Job
    from resources.models import ReconcileRequest

    def run(attempt: Attempt) -> None:
        template, name = attempt.manifest["spec"]["tasks"][0]["template"], pod_names(attempt.manifest)[0]
        spec = template["spec"] | {"nodeName": attempt.assignments[0]["node"]}
        bench.api.post(
            kinds.PODS.path(attempt.namespace), {"metadata": template["metadata"] | {"name": name}, "spec": spec}
        )
        bench.api.patch(f"{kinds.PODS.path(attempt.namespace, name)}/status", {"status": {"phase": "Running"}})
        running = {"status": {"state": {"phase": "Running"}}}
        bench.api.patch(f"{kinds.JOBS.path(attempt.namespace, attempt.name)}/status", running)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(run, list(Attempt.objects.filter(ended_at=None, bound_at=None))))
    harness.wait_for(
        lambda: not (Job.objects.filter(state__in=IN_PROGRESS[:-1]).exists() or ReconcileRequest.objects.exists()),
        "the jobs to run",
        every=0.25,
    )
    time.sleep(1)


def _quiet_costs() -> dict[str, float]:
    from resources.models import Cluster
    from runner.registry import TASKS

    cluster, seconds = Cluster.objects.get(), {}
    for name in _QUIET_TASKS:
        function, runs = TASKS[name].function, []
        for _ in range(3):
            began = time.perf_counter()
            function(cluster)
            runs.append(time.perf_counter() - began)
        seconds[name] = statistics.median(runs)
    return seconds


if __name__ == "__main__":
    main()
