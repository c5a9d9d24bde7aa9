"""Checks a job against its namespace's ResourceQuotas and LimitRanges, its Queue and its runtime class.

Each ceiling is a counter, like a project's quota. A job adds its *limit charges* to the counters while it is admitted,
even if it is preemptible. `Usage` holds their sums, together with what work from outside Berth takes.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from planning.devices import card_resources, cards_in, is_synthetic
from planning.free_resources import PodAssignment, Role
from planning.limit_rules import NO_SECRETS, Ceiling, LimitKind, ProjectLimits, Secrets
from planning.quota import Share, Usage
from planning.reasons import Code, Reason, reason
from planning.request import Request, card_share, server_needs, worker_needs
from planning.snapshot import CPU, DISK, MEMORY, PODS, Amounts, Pool

NO_CHARGES: Amounts = {}

_SCOPE = "cluster"
_LIMITS_COUNTED = (CPU, MEMORY, DISK)  # Kubernetes counts only the requests of other resources.
_OBJECTS_OF_ANY_JOB = ("count/jobs.batch.volcano.sh", "count/podgroups.scheduling.volcano.sh")
# Volcano's svc plugin creates these for a job of several pods.
_OBJECTS_OF_A_GANG = ("count/services", "count/configmaps", "count/networkpolicies.networking.k8s.io")


class LimitCheck(NamedTuple):
    """One counter: its limit, how much of it is used, and how much a job would add."""

    key: str
    limit: int
    used: int
    asked: int

    @property
    def scope(self) -> str:
        """A `QuotaCheck` has a member's or a project's scope."""
        return _SCOPE

    @property
    def must_wait(self) -> bool:
        return self.used + self.asked > self.limit


def limit_checks(pool: Pool, charges: Amounts, usage: Usage) -> list[LimitCheck]:
    ceilings = pool.limits.ceilings
    return [LimitCheck(key, ceilings[key].limit, usage.limit_use(key), asked) for key, asked in charges.items()]


def limit_charges(pool: Pool, project: int, pods: Sequence[PodAssignment], secrets: Secrets = NO_SECRETS) -> Amounts:
    """Returns, by key, what a job with these pods adds to its project's counters."""
    limits = pool.limits.of(project)
    if not (limits.ceilings and pods):  # A job in another cluster has no pods here.
        return NO_CHARGES
    counted: Counter[str] = Counter()
    for pod in pods:
        counted.update(_count_pod(pool, limits, pod.needs, *_planned_cards(pod.needs)))
    workers = sum(pod.role == Role.WORKER for pod in pods)
    return _charges(limits, counted + _count_objects(pool, len(pods), workers, secrets))


def requested_limit_charges(request: Request, pool: Pool) -> Amounts:
    """Returns what `limit_charges` will, once the job has been placed."""
    limits = pool.limits.of(request.owner.project)
    if not limits.ceilings:
        return NO_CHARGES
    servers = request.servers.count
    counted = _count_objects(pool, request.nodes + servers, request.nodes, request.secrets)
    for asked, pods, cards in _containers(request, pool):
        one = _count_pod(pool, limits, pod_needs(asked, request, pool), cards, card_share(request, pool))
        counted.update({name: amount * pods for name, amount in one.items()})
    return _charges(limits, counted)


def pod_needs(asked: Amounts, request: Request, pool: Pool) -> Amounts:
    """Adds to what a pod's container asks for what the API server will: a LimitRange's defaults, and the overhead."""
    defaults, overhead = pool.limits.of(request.owner.project).default_requests, pool.runtime_class.overhead
    if not (defaults or overhead):
        return asked
    needs = {**asked, **{name: amount for name, amount in defaults.items() if name not in asked}}
    return needs | {name: needs.get(name, 0) + amount for name, amount in overhead.items()}


def container_amounts(needs: Amounts, pool: Pool, project: int, *, stated: Iterable[str]) -> dict[str, int]:
    """Undoes `pod_needs`. `stated` are the resources besides CPU and memory that the job itself asks for."""
    overhead = pool.runtime_class.overhead
    added = {*pool.limits.of(project).default_requests, *overhead} - {CPU, MEMORY, *stated}
    return {name: amount - overhead.get(name, 0) for name, amount in needs.items() if name not in added}


def why_over_a_limit(charges: Amounts, pool: Pool, *, guarantees: bool = False) -> Reason | None:
    """Returns why the job could not pass even alone, looking either at the guarantees or at the other ceilings."""
    for key, asked in charges.items():
        ceiling = pool.limits.ceilings[key]
        if asked > ceiling.if_healthy and bool(ceiling.guaranteed_to) == guarantees:
            code = Code.NEVER_FITS if guarantees else Code.OVER_QUOTA
            return reason(code, **_describe(ceiling, pool), limit=ceiling.if_healthy, asked=asked)
    return None


def limit_in_use(check: LimitCheck, pool: Pool) -> Reason:
    numbers = {"limit": check.limit, "used": check.used, "asked": check.asked}
    return reason(Code.QUOTA_IN_USE, **_describe(pool.limits.ceilings[check.key], pool), **numbers)


def why_pods_are_rejected(request: Request, pool: Pool) -> Reason | None:
    """Berth's init containers never ask for more than the main one, so only the main one is checked."""
    if pool.runtime_class.missing:
        return runtime_class_refusal(pool, "missing")
    limits = pool.limits.of(request.owner.project)
    for asked, _, cards in _containers(request, pool) if limits.bounds else ():
        asked = {**asked, **_card_amounts(pool, cards, card_share(request, pool))}
        for bound in limits.bounds:
            name = bound.resource
            requested = asked.get(name, limits.default_requests.get(name))
            limit = asked.get(name, limits.default_limits.get(name))
            facts = {"limitedBy": LimitKind.LIMIT_RANGE.value, "name": bound.name, **_name_resource(name, pool)}
            if (requested or 0) < bound.least:
                return reason(Code.NEVER_FITS, **facts, cause="least", limit=bound.least, asked=requested or 0)
            if bound.most is not None and limit is not None and limit > bound.most:
                return reason(Code.NEVER_FITS, **facts, cause="most", limit=bound.most, asked=limit)
            lacks_limit = limit is None and bound.most is not None and name not in pool.limits.device_resources
            if lacks_limit or (bound.ratio and not (requested and limit and limit * 1000 <= requested * bound.ratio)):
                return reason(Code.NEVER_FITS, **facts, cause="unstated")
    return None


def runtime_class_refusal(pool: Pool, cause: str, **details: Any) -> Reason:
    facts = {"limitedBy": LimitKind.RUNTIME_CLASS.value, "name": pool.runtime_class.name}
    return reason(Code.NEVER_FITS, **facts, cause=cause, **details)


def limit_notes(pool: Pool) -> Iterator[Reason]:
    kinds = [kind.value for kind in pool.limits.unread if kind != LimitKind.RUNTIME_CLASS or pool.runtime_class.name]
    if kinds:
        yield reason(Code.LIMITS_UNKNOWN, kinds=kinds)


def _containers(request: Request, pool: Pool) -> Iterator[tuple[Amounts, int, int]]:
    """Yields, for each role, what a pod's container asks for, the number of pods, and the devices of each."""
    yield worker_needs(request, pool), request.nodes, request.devices_per_node
    if request.servers.count:
        yield server_needs(request, pool), request.servers.count, 0


def _planned_cards(needs: Amounts) -> tuple[int, Share | None]:
    """Returns the number of shared cards that a pod has, and its share of each."""
    if not (cards := cards_in(needs)):
        return 0, None
    _, cores, memory = card_resources(cards[0])
    return len(cards), Share(needs[cores], needs[memory])


def _card_amounts(pool: Pool, cards: int, share: Share | None) -> Amounts:
    return pool.plugin.pod_request(cards, *share).resources if pool.plugin and cards and share else {}


def _count_pod(pool: Pool, limits: ProjectLimits, needs: Amounts, cards: int, share: Share | None) -> Counter[str]:
    requests = {name: amount for name, amount in needs.items() if name != PODS and not is_synthetic(name)}
    requests |= _card_amounts(pool, cards, share)
    counted = Counter({f"requests.{name}": amount for name, amount in requests.items()})
    for name in _LIMITS_COUNTED:
        # A container's limit equals its request, unless both come from a LimitRange.
        overhead = pool.runtime_class.overhead.get(name, 0)
        limit = requests.get(name, 0) - overhead
        if name == DISK and limit == limits.default_requests.get(name, 0):
            limit = limits.default_limits.get(name, 0)
        counted[f"limits.{name}"] = limit + overhead if limit > 0 else 0
    if pool.plugin and cards and share:  # HAMi enforces `limits.` keys of its own.
        own = pool.plugin.quota_keys(cards, cards * share.cores, cards * share.memory).resource_quota
        counted.update({name: amount for name, amount in own.items() if name.startswith("limits.")})
    counted.update((PODS, "count/pods"))
    return counted


def _count_objects(pool: Pool, pods: int, workers: int, secrets: Secrets) -> Counter[str]:
    counted = Counter(_OBJECTS_OF_ANY_JOB + (_OBJECTS_OF_A_GANG if pods > 1 else ()))
    counted["count/configmaps"] += pool.has_rank_tables and workers > 1
    counted["count/secrets"] += secrets.own + (secrets.ssh_keys and pods > 1)
    return counted


def _charges(limits: ProjectLimits, counted: Amounts) -> Amounts:
    return {each.key: amount for each in limits.ceilings if (amount := counted.get(each.resource))}


def _describe(ceiling: Ceiling, pool: Pool) -> dict[str, Any]:
    side, _, name = ceiling.resource.partition(".")
    resource = _name_resource(name if side in ("requests", "limits") else ceiling.resource, pool)
    facts = {"scope": _SCOPE, "limitedBy": ceiling.kind.value, "name": ceiling.name, **resource}
    return facts | {"guaranteedTo": list(ceiling.guaranteed_to)} if ceiling.guaranteed_to else facts


def _name_resource(resource: str, pool: Pool) -> dict[str, Any]:
    return {"resource": "devices" if resource == pool.resource and not pool.plugin else resource, "kind": pool.kind}
