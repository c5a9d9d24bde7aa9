"""Measures a full collection against the official client's models on the same bytes, and the cost of watching."""

import re
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from django.db.backends.signals import connection_created
from kubernetes import client, config
from kubernetes.utils import parse_quantity

from benchmarks import harness
from benchmarks.clusters import PODS_PER_NODE, GeneratedCluster, RealCluster, generated_cluster, real_cluster
from benchmarks.generated_objects import GPU
from kube.client import PAGE_SIZE, connect
from kube.store import UNFINISHED_PODS, list_cluster

TARGET_RATIO, TARGET_MEGABYTES = 10, 300
_WINDOW_SECONDS, _CHURN = 10, 50


@dataclass(frozen=True)
class Cost:
    cpu_seconds: float
    megabytes: float
    totals: tuple[int, int, int]  # The counts of nodes, pods and GPUs in use show that both sides did the same work.


def main() -> None:
    parser = harness.command_line(__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--pods-per-node", type=int, help=f"default: {PODS_PER_NODE}, or 2 on a real API server")
    about = "the stock models take minutes at full size, so on generated responses both sides read only this many"
    parser.add_argument("--compared-nodes", type=int, default=500, help=about)
    parser.add_argument("--real", action="store_true", help="on a real API server, not on generated responses")
    parser.add_argument(
        "--node-list", type=Path, help="as --real, with nodes from this CSV file; see benchmarks.clusters"
    )
    options = parser.parse_args()
    real = options.real or options.node_list
    pods_per_node = options.pods_per_node or (2 if real else PODS_PER_NODE)

    with harness.site(options.database) as folder, ExitStack() as stack:
        cluster: RealCluster | GeneratedCluster
        size = {"nodes": options.nodes, "pods_per_node": pods_per_node}
        if real:
            cluster = stack.enter_context(real_cluster(folder, **size, node_list=options.node_list))
            compared = cluster.kubeconfig
        else:
            cluster = stack.enter_context(generated_cluster(folder, **size))
            size["nodes"] = min(options.nodes, options.compared_nodes)
            compared = stack.enter_context(generated_cluster(folder, **size)).kubeconfig
        stock, ours = (
            _measure_in_subprocess(_read_with_stock_models, compared),
            _measure_in_subprocess(_read_as_berth, compared),
        )
        if stock.totals != ours.totals:
            raise SystemExit(f"The two sides disagree: {stock.totals} and {ours.totals}.")
        whole = ours if real else _measure_in_subprocess(_read_as_berth, cluster.kubeconfig)

        ratio = stock.cpu_seconds / ours.cpu_seconds
        print(f"{'A real API server' if real else 'Generated responses'}, {options.database}\n")
        print("| Decode to totals | Stock models | Berth | Ratio | Target | |\n|---|---|---|---|---|---|")
        sides = f"{stock.cpu_seconds:.2f} s | {ours.cpu_seconds:.2f} s | {ratio:.1f} ×"
        print(f"| CPU, {_size(ours)} | {sides} | {TARGET_RATIO} × | {harness.verdict(ratio >= TARGET_RATIO)} |")
        print(f"| Peak memory, the same | {stock.megabytes:.0f} MB | {ours.megabytes:.0f} MB | | | |")
        print(f"| CPU, {_size(whole)} | | {whole.cpu_seconds:.2f} s | | | |")
        print(f"| Peak memory, the same | | {whole.megabytes:.0f} MB | | {_memory_verdict(whole.megabytes)} |")
        print(f"\n| The watching collector, {_size(whole)} | Measured | Target | |\n|---|---|---|---|")
        for row in _watching(cluster):
            print(row, flush=True)


def _watching(cluster: RealCluster | GeneratedCluster) -> Iterator[str]:
    from core.tasks import Task
    from resources.collector import watcher
    from resources.models import Cluster, Inventory, ReconcileRequest
    from runner.execution import long_running_tasks, run_task

    writes: Counter[str] = Counter()

    def count(execute: Callable[..., Any], sql: str, *rest: Any) -> Any:
        if write := re.match(r"(?:INSERT INTO|UPDATE|DELETE FROM) .(\w+)", sql):
            writes[write[1]] += 1
        return execute(sql, *rest)

    def count_writes(connection: Any, **signal: Any) -> None:
        if count not in connection.execute_wrappers:
            connection.execute_wrappers.append(count)

    def window(name: str) -> str:
        writes.clear()
        began = time.process_time()
        time.sleep(_WINDOW_SECONDS)
        share, rate = (time.process_time() - began) / _WINDOW_SECONDS, writes.total() / _WINDOW_SECONDS
        collected_at = Inventory.objects.get().collected_at
        age = time.time() - (collected_at.timestamp() if collected_at else 0)
        of_nodes = writes["resources_node"] / _WINDOW_SECONDS
        figures = (
            f"{share:.1%} of a core; {rate:.1f} writes a second, {of_nodes:.1f} to nodes; vouched for {age:.0f} s ago"
        )
        return f"| {name} | {figures} | | |"

    def await_listing() -> None:
        while not (ReconcileRequest.objects.exists() and any(each.watched for each in Inventory.objects.all())):
            time.sleep(0.2)
        ReconcileRequest.objects.all().delete()

    connection_created.connect(count_writes)
    row = Cluster.objects.create(name="main", kubeconfig=str(cluster.kubeconfig))
    began = time.process_time()
    run_task(Task.WATCH, row.pk)
    await_listing()
    yield f"| First collection, into an empty database | {time.process_time() - began:.2f} s of CPU | | |"
    time.sleep(watcher.CHECK_SECONDS * 2)  # Discovery looks once more after it has made types.
    yield window("Quiet cluster")
    cluster.churn(_CHURN)
    yield window(f"{_CHURN} pod changes a second")
    watcher.RESYNC_SECONDS = 0
    await_listing()
    long_running_tasks.stop()
    yield f"| Peak memory with Django, through a resync | {_peak():.0f} MB | {_memory_verdict(_peak())} |"


def _measure_in_subprocess(read: Callable[[Path], tuple[int, int, int]], kubeconfig: Path) -> Cost:
    """Measures in a new process, so that the peak memory is its own."""
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(_cost, read, kubeconfig).result()


def _cost(read: Callable[[Path], tuple[int, int, int]], kubeconfig: Path) -> Cost:
    # The client imports its models on first use, which is no part of either side's work.
    core = client.CoreV1Api(config.new_client_from_config(str(kubeconfig)))
    core.list_pod_for_all_namespaces(limit=1)
    core.list_node(limit=1)
    began = time.process_time()
    totals = read(kubeconfig)
    return Cost(time.process_time() - began, _peak(), totals)


def _read_as_berth(kubeconfig: Path) -> tuple[int, int, int]:
    nodes = list_cluster(connect(str(kubeconfig)), installation="benchmark").nodes
    pods, gpus = (sum(node.requested.get(resource, 0) for node in nodes) for resource in ("pods", GPU))
    return len(nodes), pods, gpus


def _read_with_stock_models(kubeconfig: Path) -> tuple[int, int, int]:
    """Reads page by page too, and computes a simpler sum than Berth's."""
    core = client.CoreV1Api(config.new_client_from_config(str(kubeconfig)))
    core.api_client.set_default_header("Accept-Encoding", "gzip")  # Berth does the same, so both read the same bytes.

    def items(call: Callable[..., Any], **query: Any) -> Iterator[Any]:
        while True:
            page = call(limit=PAGE_SIZE, **query)
            yield from page.items
            if not (token := page.metadata.var_continue):
                return
            query["_continue"] = token

    used: dict[str, Counter[str]] = {node.metadata.name: Counter() for node in items(core.list_node)}
    for pod in items(core.list_pod_for_all_namespaces, field_selector=f"spec.nodeName!=,{UNFINISHED_PODS}"):
        used[pod.spec.node_name]["pods"] += 1
        for container in pod.spec.containers:
            used[pod.spec.node_name].update({k: parse_quantity(v) for k, v in container.resources.requests.items()})
    pods, gpus = (int(sum(node[resource] for node in used.values())) for resource in ("pods", GPU))
    return len(used), pods, gpus


def _peak() -> float:
    """Returns this process's peak memory in megabytes. `getrusage` would count the parent's too."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 10**6


def _size(cost: Cost) -> str:
    return f"{cost.totals[0]:,} nodes and {cost.totals[1]:,} pods"


def _memory_verdict(megabytes: float) -> str:
    return f"{TARGET_MEGABYTES} MB | {harness.verdict(megabytes < TARGET_MEGABYTES)}"


if __name__ == "__main__":
    main()
