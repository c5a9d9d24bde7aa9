"""Forecasts, choices and submissions on a busy site, each beside a request that does next to nothing.

Requests go one at a time to `berth-admin serve`, in turns, as 200 people who each ask about a random size.
"""

import random
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from statistics import median
from typing import Any
from urllib.parse import urlencode

from benchmarks.clusters import GeneratedCluster, generated_cluster
from benchmarks.freshness import JOB, time_changes
from benchmarks.generated_objects import node_model
from benchmarks.harness import Client, Reply, command_line, percentile, served, site, verdict
from benchmarks.slurm import measure_slurm

_ASKERS, _CHURN_A_SECOND, _ARRAY = 200, 50, 1000
_SPELLS, _IN_A_SPELL = 10, 100

Person = tuple[str, str]  # A token and a project.


class Crowd:
    def __init__(self, port: int, people: list[Person], bodies: Iterator[dict[str, Any]], dice: random.Random) -> None:
        self._client, self._people, self._bodies, self._dice = Client(port), people, bodies, dice

    def me(self) -> Reply:
        self._somebody()
        return self._sent("GET", "me")

    def choices(self) -> Reply:
        body = self._somebody()
        return self._sent("GET", f"choices?{urlencode({name: body[name] for name in ('project', 'deviceType')})}")

    def post(self, path: str, **fields: Any) -> Reply:
        return self._sent("POST", path, self._somebody() | fields)

    def _somebody(self) -> dict[str, Any]:
        self._client.token, project = self._dice.choice(self._people)
        about = {"name": "training", "image": "registry.example.com/train:1", "command": "python train.py"}
        return {"project": project, **about, **next(self._bodies)}

    def _sent(self, method: str, path: str, body: Any = None) -> Reply:
        reply = self._client.send(method, f"/api/v1/{path}", body)
        if reply.status >= 300:
            raise RuntimeError(f"{path}: {reply.status} {reply.content[:500]!r}")
        return reply


def fill(generated: GeneratedCluster, queued: int, dice: random.Random) -> tuple[list[Person], int]:
    """Returns those who ask, and the number of running jobs."""
    from benchmarks import busy_site
    from resources.collector.poller import collect
    from resources.models import Cluster

    cluster = Cluster.objects.create(name="main", kubeconfig=str(generated.kubeconfig))
    collect(cluster)
    members = busy_site.people_add(cluster)
    running = busy_site.running_jobs_add(cluster, generated, members, dice)
    collect(cluster)
    busy_site.queued_jobs_add(cluster, members, queued, dice)
    askers = members[:_ASKERS]
    return list(zip(busy_site.tokens_for(askers), (each.project.name for each in askers), strict=True)), running


def await_calm() -> None:
    """Until the cluster is watched and its future has been foreseen."""
    from jobs.models import Publication
    from resources.models import Inventory

    deadline = time.monotonic() + 300
    while not (Inventory.objects.get().watched and Publication.objects.count() == 2):
        if time.monotonic() > deadline:
            raise RuntimeError("The background work published nothing.")
        time.sleep(0.5)


def in_turns(crowd: Crowd, rounds: int) -> tuple[dict[str, list[float]], Counter[str]]:
    seconds, verdicts = defaultdict(list), Counter[str]()
    for _ in range(rounds):
        seconds["me"].append(crowd.me().seconds)
        seconds["choices"].append(crowd.choices().seconds)
        reply = crowd.post("forecast")
        seconds["forecast"].append(reply.seconds)
        verdicts[reply.json["verdict"]] += 1
    return seconds, verdicts


def compare(what: str, ours: float, theirs: float, most: float) -> None:
    met = verdict(ours <= most * theirs)
    print(f"| {what} | {ours * 1000:.2f} ms | {theirs * 1000:.2f} ms | {ours / theirs:.2f} × | ≤ {most} × | {met} |")


def report_answers(crowd: Crowd, generated: GeneratedCluster, rounds: int) -> None:
    in_turns(crowd, rounds // 4)
    quiet, verdicts = in_turns(crowd, rounds)
    generated.churn(_CHURN_A_SECOND)
    time.sleep(2)
    churning = in_turns(crowd, rounds)[0]
    generated.churn(0)
    print(f"Verdicts: {dict(verdicts)}\n\n| | Berth | Yardstick | Ratio | Target | |\n|---|---|---|---|---|---|")
    for path in ("forecast", "choices"):
        compare(f"/{path}, median, quiet", median(quiet[path]), median(quiet["me"]), 2)
        compare(f"/{path}, median, {_CHURN_A_SECOND} pods a second", median(churning[path]), median(churning["me"]), 2)
        compare(f"/{path}, 99th percentile, quiet", percentile(quiet[path], 99), percentile(quiet["me"], 99), 5)
        compare(f"/{path}, the same against the median", percentile(quiet[path], 99), median(quiet["me"]), 5)


def report_freshness(port: int, person: Person, generated: GeneratedCluster) -> None:
    from benchmarks.busy_site import SPARE_NODE

    job = JOB | {"project": person[1], "deviceType": node_model(SPARE_NODE)}
    generated.churn(_CHURN_A_SECOND)
    seconds = percentile(time_changes(Client(port, person[0]), generated, 40, job, SPARE_NODE)[0], 95)
    generated.churn(0)
    print(
        f"| Pod change to changed forecast, 95th percentile | {seconds:.2f} s | | | ≤ 1 s | {verdict(seconds <= 1)} |"
    )


def report_submissions(crowd: Crowd) -> None:
    def spell(send: Callable[[], Reply]) -> float:
        return sum(send().seconds for _ in range(_IN_A_SPELL))

    spells = [(spell(lambda: crowd.post("insert")), spell(lambda: crowd.post("jobs"))) for _ in range(_SPELLS)]
    bare, ours = (_SPELLS * _IN_A_SPELL / sum(seconds) for seconds in zip(*spells, strict=True))
    print(f"| Submissions | {ours:.0f} a second | {bare:.0f} a second | {ours / bare:.2f} × | ≥ 0.33 × |", end=" ")
    print(f"{verdict(ours >= bare / 3)} |")
    array = max(crowd.post("jobs", arrayIndices=f"1-{_ARRAY}").seconds for _ in range(3))
    print(f"| An array of {_ARRAY}, the slowest of three | {array:.2f} s | | | ≤ 1 s | {verdict(array <= 1)} |")


def report_slurm(nodes: int, queued: int) -> None:
    slurm = measure_slurm(nodes=nodes, jobs=queued)
    for state, ours, ping in (
        ("idle", slurm.idle_forecast, slurm.idle_ping),
        ("queued", slurm.queued_forecast, slurm.queued_ping),
    ):
        print(
            f"| Slurm's --test-only, {state} | {ours * 1000:.1f} ms | {ping * 1000:.1f} ms | {ours / ping:.2f} × | | |"
        )
    print(f"| Slurm's submissions, from four clients | {slurm.submissions_per_second:.0f} a second | | | | |")


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--queued", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=1500)
    parser.add_argument("--slurm", action="store_true", help="then the same of slurmctld, with as many nodes and jobs")
    options, dice = parser.parse_args(), random.Random(1)
    with (
        site(options.database, settings="benchmarks.answers_settings") as folder,
        generated_cluster(folder, nodes=options.nodes) as generated,
    ):
        from benchmarks.busy_site import sizes

        people, running = fill(generated, options.queued, dice)
        print(f"{options.database}: {options.nodes} nodes, {running} running jobs, {options.queued} queued.")
        with served() as port:
            await_calm()
            crowd = Crowd(port, people, sizes(dice), dice)
            report_answers(crowd, generated, options.rounds)
            report_freshness(port, people[0], generated)
            report_submissions(crowd)
    if options.slurm:
        report_slurm(options.nodes, options.queued)


if __name__ == "__main__":
    main()
