"""The duty that offers a cluster's waiting jobs to their projects' other clusters."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import cache

from django.db.models import TextField
from django.db.models.functions import Cast

from jobs.forecasting.outlook_cache import outlook_of
from jobs.models import Job
from jobs.overflow.choice import NEVER_HERE, as_guest, choose, is_about_the_cluster, route_of
from jobs.overflow.hosting import Host
from jobs.overflow.moves import clusters_by_project, jobs_move, unsent_withdraw
from jobs.overflow.waking import shared_links
from jobs.policy import Policies
from jobs.scheduler.passes import jobs_in_line
from jobs.scheduler.positions import load_positions
from jobs.scheduler.snapshot import load_requests
from kube.quantities import parse_amount
from planning.decision import Decision
from planning.reasons import Reason, Verdict
from planning.request import Request, worker_needs
from planning.snapshot import MEMORY
from resources.models import Cluster
from resources.snapshot import load_inventory

# Jobs that agree in these get the same answer from every cluster. What else matters to one shows in its reasons.
_COLUMNS = (
    *("project", "user", "device_type", "kind", "nodes", "devices_per_node", "cpu", "memory", "shared_memory"),
    *("parameter_servers", "parameter_server_cpu", "parameter_server_memory", "topology_key", "time_limit_seconds"),
    *("disk", "preemptible", "array"),
)
_JSON_COLUMNS = ("reasons", "share", "volumes", "node_selector", "avoid_nodes", "failed_nodes", "tolerations")
_NO_REASONS = "[]"


@dataclass(eq=False)
class _Alike:
    """Waiting jobs, of which one is asked about for all."""

    job: Job
    ids: list[int]
    route: list[Cluster]
    hosts: list[Cluster] = field(default_factory=list)  # Those that seem to have room for one.


def overflow(cluster: Cluster) -> None:
    projects = clusters_by_project(shared_links(cluster))
    if not projects:
        return
    if load_inventory(cluster).stale:
        unsent_withdraw(cluster=cluster, projects=projects)
    _Round(cluster, projects).run()


class _Round:
    def __init__(self, cluster: Cluster, projects: dict[int, list[Cluster]]) -> None:
        self._here = cluster
        ids = _ids_of_alike_jobs(cluster, projects)
        firsts = Job.objects.select_related("device_type").slim().in_bulk(ids)
        self._policies = policies = Policies({job.owner for job in firsts.values()})
        self._groups = [
            _Alike(job, ids[pk], route_of(projects[job.project_id], policies.effective(job, job.owner).volumes))
            for pk, job in firsts.items()
            if job.reasons
        ]
        self._outlook_of, self._requests_in = cache(outlook_of), cache(self._requests)

    def run(self) -> None:
        moves: defaultdict[tuple[Cluster, bool], list[int]] = defaultdict(list)
        for group in self._groups:
            home, chosen = group.route[0], choose(self._decisions(group)) or group.route[0]
            if chosen == self._here or self._decide(group, self._here).placement:
                continue  # In the second case its reasons are out of date, and the next pass starts it.
            if chosen != home and self._decide(group, chosen).placement:
                others = (each for each in group.route[group.route.index(chosen) :] if each != self._here)
                group.hosts = [each for each in others if self._decide(group, each).placement]
            else:
                moves[chosen, chosen == home] += group.ids
        for (to, is_home), ids in moves.items():
            jobs_move(ids=ids, origin=self._here, to=to, is_home=is_home)
        if leaving := {pk: group for group in self._groups if group.hosts for pk in group.ids}:
            self._start_elsewhere(leaving)

    def _start_elsewhere(self, leaving: dict[int, _Alike]) -> None:
        hosts: dict[Cluster, Host] = {}
        in_line = [pk for pk in load_positions(self._here.pk) if pk in leaving]
        for pk in dict.fromkeys([*in_line, *sorted(leaving)]):
            group = leaving[pk]
            while group.hosts:
                if (cluster := group.hosts[0]) not in hosts:
                    hosts[cluster] = Host(cluster)
                if hosts[cluster].take(replace(self._requests_in(cluster)[group], id=pk)):
                    break
                group.hosts.pop(0)
        for host in hosts.values():
            host.commit(origin=self._here)

    def _decisions(self, group: _Alike) -> Iterator[tuple[Cluster, Decision]]:
        """For its own cluster, what the last pass said: only that knows the job's place in the line."""
        reasons = tuple(Reason(**each) for each in group.job.reasons)
        never_here = reasons[0].code in NEVER_HERE
        for cluster in group.route:
            if cluster == self._here:
                yield cluster, Decision(Verdict.REFUSED if never_here else Verdict.WILL_QUEUE, reasons)
                continue
            decision = self._decide(group, cluster)
            # It gives up its place neither for a cluster that is silent, nor to start while its turn has not come.
            if (never_here or decision.verdict != Verdict.UNKNOWN) and (
                cluster == group.route[0] or not decision.placement or is_about_the_cluster(reasons)
            ):
                yield cluster, decision

    def _decide(self, group: _Alike, cluster: Cluster) -> Decision:
        (outlook, inventory), request = self._outlook_of(cluster), self._requests_in(cluster)[group]
        if shared := group.job.shared_memory:
            memory = worker_needs(request, inventory.snapshot.pools[request.device_type])[MEMORY]
            if parse_amount(MEMORY, shared) > memory:
                return Decision(Verdict.REFUSED)
        return outlook.decide(request)

    def _requests(self, cluster: Cluster) -> dict[_Alike, Request]:
        jobs = [group.job for group in self._groups]
        requests = load_requests(jobs, self._outlook_of(cluster).inventory, self._policies)
        return dict(zip(self._groups, map(as_guest, requests), strict=True))


def _ids_of_alike_jobs(cluster: Cluster, projects: Collection[int]) -> dict[int, list[int]]:
    """By the first of each kind. JSON is compared as text, since decoding it would be most of the work."""
    texts = [Cast(name, TextField()) for name in _JSON_COLUMNS]
    alike = defaultdict(list)
    for row in jobs_in_line(cluster).filter(project__in=projects).values_list("pk", *texts, *_COLUMNS):
        if row[1] != _NO_REASONS:  # No pass has turned it down yet.
            alike[row[1:]].append(row[0])
    return {min(ids): ids for ids in alike.values()}
