"""Times how long a pod's change takes to change the answer of POST /forecast, through `berth-admin serve`.

An external pod takes, and then frees, the only node on which the job could start.
"""

import io
import json
import os
import random
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from django.core.management import call_command

from benchmarks import harness
from benchmarks.clusters import PODS_PER_NODE, GeneratedCluster, Pods, RealCluster, generated_cluster, real_cluster
from benchmarks.generated_objects import GPUS_PER_NODE, node_model, node_name

JOB = {"project": "vision", "deviceType": node_model(0), "devicesPerNode": GPUS_PER_NODE, "cpu": "8", "memory": "16Gi"}
TARGET_SECONDS = 1.0


def main() -> None:
    parser = harness.command_line(__doc__)
    parser.add_argument("--real", action="store_true", help="on a real API server, not on generated responses")
    parser.add_argument("--nodes", type=int, help="default: 5000, or 500 with --real")
    parser.add_argument("--pods-per-node", type=int, help=f"default: {PODS_PER_NODE}, or 4 with --real")
    parser.add_argument("--churn", type=float, default=20, help="other pods that come or go each second")
    parser.add_argument("--changes", type=int, default=60)
    parser.add_argument("--polled-changes", type=int, default=4, help="measured without watches, for comparison")
    options = parser.parse_args()
    nodes = options.nodes or (500 if options.real else 5000)
    pods_per_node = options.pods_per_node or (4 if options.real else PODS_PER_NODE)

    with harness.site(options.database) as folder, ExitStack() as stack:
        cluster: RealCluster | GeneratedCluster
        if options.real:
            cluster = stack.enter_context(real_cluster(folder, nodes=nodes, pods_per_node=pods_per_node))
        else:
            cluster = stack.enter_context(generated_cluster(folder, nodes=nodes, pods_per_node=pods_per_node))
        token = _set_up_site(folder, cluster)
        cluster.churn(options.churn)
        with harness.served() as port:
            harness.wait_for(_is_watched, "the watches")
            watched, lapses = time_changes(harness.Client(port, token), cluster, options.changes)
        polled: list[float] = []
        if options.polled_changes:
            os.environ["DJANGO_SETTINGS_MODULE"] = "benchmarks.polling_settings"
            with harness.served() as port:
                polled = time_changes(harness.Client(port, token), cluster, options.polled_changes)[0]

    server = "a real API server" if options.real else "generated responses"
    print(f"{nodes:,} nodes, {nodes * pods_per_node:,} pods, {options.churn:g} other changes a second")
    print(f"{server}, {options.database}; after {lapses} of {len(watched)} changes the watches were not trusted\n")
    print(
        f"| Pod change to changed forecast | Watching ({len(watched)}) | Polling ({len(polled)}) | Ratio | Target | |"
    )
    print("|---|---|---|---|---|---|")
    for name, percent in (("Median", 50), ("95th percentile", 95), ("Slowest", 100)):
        ours, theirs = harness.percentile(watched, percent), harness.percentile(polled, percent) if polled else 0
        other = f"{theirs:.2f} s | {theirs / ours:.0f} ×" if polled else " | "
        target = f"{TARGET_SECONDS:g} s | {harness.verdict(ours <= TARGET_SECONDS)}" if percent == 95 else " | "
        print(f"| {name} | {ours:.3f} s | {other} | {target} |")


def _set_up_site(folder: Path, cluster: Pods) -> str:
    project = {"name": "vision", "cluster": "main", "quotas": {JOB["deviceType"]: 64}, "members": [{"user": "asker"}]}
    site = {"clusters": [{"name": "main", "kubeconfig": str(cluster.kubeconfig)}], "projects": [project]}
    (folder / "site.json").write_text(json.dumps(site))
    call_command("apply", str(folder / "site.json"), stdout=io.StringIO())
    call_command("token", "asker", stdout=(token := io.StringIO()))
    return token.getvalue().strip()


def time_changes(
    client: harness.Client, cluster: Pods, changes: int, job: dict[str, Any] = JOB, node: int = 0
) -> tuple[list[float], int]:
    def await_verdict(verdict: str) -> None:
        harness.wait_for(
            lambda: client.send("POST", "/api/v1/forecast", job).json["verdict"] == verdict, verdict, every=0.01
        )

    seconds, lapses, rng = [], 0, random.Random(1)
    await_verdict("starts_now")
    for number in range(changes + changes % 2):
        time.sleep(rng.uniform(0.05, 0.35))  # The random pause keeps the changes out of step with any timer.
        began = time.perf_counter()
        if number % 2:
            cluster.delete_pod("blocker")
        else:
            cluster.add_pod("blocker", node_name(node), gpus=GPUS_PER_NODE)
        await_verdict("starts_now" if number % 2 else "will_queue")
        seconds.append(time.perf_counter() - began)
        lapses += not _is_watched()
    return seconds, lapses


def _is_watched() -> bool:
    from resources.models import Inventory

    return any(inventory.watched for inventory in Inventory.objects.all())


if __name__ == "__main__":
    main()
