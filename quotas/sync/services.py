"""Makes the synced objects match the quotas, removes unwanted ones, and records what fails."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Protocol

from django.conf import settings
from django.db.models import Exists, OuterRef, Q
from django.utils.translation import gettext as _

from core.tasks import Task, wake
from kube import kinds
from kube.client import Connection
from kube.errors import Conflict, KubeError, NotFound, Rejected
from kube.store import UNFINISHED_PODS
from quotas.models import Allocation, ProjectCluster, SyncProblem
from quotas.sync.hard_limits import (
    AdmittedPod,
    allows_at_least,
    compute_hard_limits,
    cover_admitted_pods,
    has_room,
    read_reported_use,
)
from quotas.sync.objects import (
    BINDING,
    KINDS,
    POLICY,
    QUEUE,
    QUOTA,
    QUOTA_NAME,
    NotOurs,
    Raw,
    SyncedObjects,
    binding_spec,
    policy_name,
    policy_spec,
)
from resources.models import Cluster, DeviceType, installation_key
from resources.snapshot import load_inventory, load_inventory_snapshot
from sharing.plugins import QuotaKeys

NOT_OURS = ""  # This cause is stored as empty text, so that it can be shown in the reader's language.
_MAX_NAMES = 5
_MAX_ROUNDS = 4

Causes = dict[str, str | None]  # Maps a kind of object to why its sync failed, or to None.


class _NeedsListing(Exception):
    """Only the project's pods can tell whether its limits must be wider than its quota."""


class AdmittedWork(Protocol):
    """The facts that only `jobs` knows. Each call reads the database again."""

    def may_borrow(self, link: ProjectCluster) -> bool: ...

    def admitted_pods(self, link: ProjectCluster, *, unbound_only: bool = False) -> Sequence[AdmittedPod]: ...


def cluster_sync(*, connection: Connection, cluster: Cluster, work: AdmittedWork) -> None:
    """Syncs every project of a cluster. Raises KubeError only if the cluster is unreachable."""
    synced = SyncedObjects(connection, installation_key(), cluster.pk)
    # Objects are listed before the database is read, or one that was written in between would look unwanted.
    written, removal_causes = {}, Causes.fromkeys(KINDS)
    for kind in KINDS:
        # A site that has switched a kind off need not let Berth list it.
        with _record_cause(removal_causes if _is_enabled(kind) else {}, kind):
            written[kind] = synced.list_all(kind)
    # The namespace and the Queue come with a project's first job.
    used = Allocation.objects.filter(cluster=cluster, project=OuterRef("project"))
    links = list(cluster.project_links.filter(Exists(used)).select_related("project"))
    wanted = {link: _list_wanted(link, synced) for link in links}
    for kind, objects in written.items():
        names = {each[kind] for each in wanted.values() if kind in each}
        for stored in objects:
            if (stored["metadata"].get("namespace") or stored["metadata"]["name"]) not in names:
                with _record_cause(removal_causes, kind), suppress(Conflict, NotFound):
                    synced.remove(kind, stored)
    _problems_record(cluster_id=cluster.pk, project_id=None, causes=removal_causes)
    for link, names_by_kind in wanted.items():
        causes: Causes = dict.fromkeys(KINDS) | _sync_limits(synced, link, set(names_by_kind), work)
        if POLICY in names_by_kind:
            causes |= _sync_policy(synced, link, names_by_kind[POLICY])
        _problems_record(cluster_id=cluster.pk, project_id=link.project_id, causes=causes)
    problems = SyncProblem.objects.filter(cluster=cluster, project__isnull=False)
    if obsolete := problems.exclude(project__in=[link.project_id for link in links]):
        obsolete.delete()


def project_sync(*, connection: Connection, link: ProjectCluster, work: AdmittedWork, quick: bool = False) -> bool:
    """Syncs only a project's Queue and ResourceQuota. Raises KubeError only if the cluster is unreachable.

    A `quick` sync returns False rather than list the project's pods, if both objects already allow its whole quota.
    """
    synced = SyncedObjects(connection, installation_key(), link.cluster_id)
    try:
        causes = _sync_limits(synced, link, set(_list_wanted(link, synced)), work, quick=quick)
    except _NeedsListing:
        return False
    _problems_record(cluster_id=link.cluster_id, project_id=link.project_id, causes=causes)
    return True


def _is_enabled(kind: str) -> bool:
    return bool(settings.BERTH_MIRRORS if kind in (QUEUE, QUOTA) else settings.BERTH_DEVICE_POLICY)


def _list_wanted(link: ProjectCluster, synced: SyncedObjects) -> dict[str, str]:
    """Returns the name (for a ResourceQuota, the namespace) of each kind of object that the project should have.

    A namespace or Queue that any project names explicitly gets no limits, since it may serve others too.
    """
    default_name, wanted = link.default_name, {}
    naming = ProjectCluster.objects.filter(
        Q(namespace=default_name) | Q(queue=default_name), cluster_id=link.cluster_id
    )
    named = list(naming.values_list("namespace", "queue"))
    if not link.queue and all(queue != default_name for _namespace, queue in named):
        wanted[QUEUE] = default_name
    if not link.namespace and all(namespace != default_name for namespace, _queue in named):
        wanted[QUOTA] = default_name
        wanted[POLICY] = wanted[BINDING] = policy_name(synced.installation, link.project_id)
    return {kind: name for kind, name in wanted.items() if _is_enabled(kind)}


def _sync_limits(
    synced: SyncedObjects, link: ProjectCluster, wanted: set[str], work: AdmittedWork, *, quick: bool = False
) -> Causes:
    """Repeats until there is nothing to write, so that a concurrent change of a limit or an admission is not missed."""
    default_name, causes = link.default_name, Causes.fromkeys(wanted & {QUEUE, QUOTA})
    for _round in range(_MAX_ROUNDS):
        stored: dict[str, Raw | None] = {}
        for kind in [kind for kind, cause in causes.items() if cause is None]:
            with _record_cause(causes, kind):
                stored[kind] = (
                    synced.read(QUEUE, default_name) if kind == QUEUE else synced.read(QUOTA, QUOTA_NAME, default_name)
                )
        if not stored:
            return causes
        hard_limits, again = _compute_limits(synced, link, work, stored, quick=quick), False
        for kind, found in stored.items():
            with _record_cause(causes, kind):
                try:
                    if kind == QUEUE:
                        again |= synced.write_queue(found, hard_limits.queue)
                    else:
                        again |= synced.write_quota(found, default_name, hard_limits.resource_quota)
                except (Conflict, NotFound):
                    again = True
        if not again:
            return causes
    wake(Task.MIRROR, link.cluster_id)
    return causes


def _compute_limits(
    synced: SyncedObjects, link: ProjectCluster, work: AdmittedWork, stored: Mapping[str, Raw | None], *, quick: bool
) -> QuotaKeys:
    inventory = load_inventory_snapshot(load_inventory(link.cluster))
    hard_limits = compute_hard_limits(link.project_id, inventory, may_borrow=work.may_borrow(link))
    # With the cluster's own sums, the pods need to be listed only if the project is at its limit.
    counted = read_reported_use(hard_limits, queue=stored.get(QUEUE), quota=stored.get(QUOTA))
    if counted and has_room(hard_limits, counted, work.admitted_pods(link, unbound_only=True)):
        return hard_limits
    if quick and allows_at_least(hard_limits, queue=stored.get(QUEUE), quota=stored.get(QUOTA)):
        raise _NeedsListing
    if not (admitted := work.admitted_pods(link)):
        return hard_limits
    live = []
    with suppress(Rejected):  # Berth's own pods are then counted from their templates.
        live = list(synced.connection.list(kinds.PODS, namespace=link.default_name, fields=UNFINISHED_PODS))
    return cover_admitted_pods(hard_limits, link.default_name, admitted, live, inventory.types.values())


def _sync_policy(synced: SyncedObjects, link: ProjectCluster, name: str) -> Causes:
    open_types = set(link.project.quotas.values_list("device_type__name", flat=True))
    spec = policy_spec(synced.installation, link.default_name, DeviceType.objects.all(), open_types)
    causes: Causes = {}
    for kind, wanted in ((POLICY, spec), (BINDING, binding_spec(name))):
        with _record_cause(causes, kind), suppress(Conflict):
            synced.write_spec(kind, name, wanted)
    return causes


@contextmanager
def _record_cause(causes: Causes, kind: str) -> Iterator[None]:
    try:
        yield
    except NotOurs:
        causes[kind] = NOT_OURS
    except KubeError as error:
        if error.status in (0, 429):
            raise
        causes[kind] = error.message[:1000]


def _problems_record(*, cluster_id: int, project_id: int | None, causes: Mapping[str, str | None]) -> None:
    """Stores the cause for each kind of object. None clears a problem, and other kinds are unchanged."""
    whose = {"cluster_id": cluster_id, "project_id": project_id}
    stored = dict(SyncProblem.objects.filter(**whose).values_list("kind", "cause"))
    for kind, cause in causes.items():
        if cause == stored.get(kind):
            continue
        if cause is None:
            SyncProblem.objects.filter(**whose, kind=kind).delete()
        else:
            SyncProblem.objects.update_or_create(
                {"cause": cause}, cluster_id=cluster_id, project_id=project_id, kind=kind
            )


def describe_sync_problems() -> Iterator[str]:
    """Yields one message for each cluster and kind, since a missing permission affects every project alike."""
    alike: defaultdict[tuple[str, str, bool], dict[str, str]] = defaultdict(dict)
    rows = SyncProblem.objects.order_by("cluster__name", "kind", "project__name")
    for cluster, kind, project, cause in rows.values_list("cluster__name", "kind", "project__name", "cause"):
        if project:
            alike[cluster, kind, cause == NOT_OURS][project] = cause
        else:
            message = _("On %(cluster)s, Berth cannot remove a %(kind)s that is no longer wanted. %(cause)s")
            yield message % {"cluster": cluster, "kind": kind, "cause": cause}
    for (cluster, kind, _not_ours), causes in alike.items():
        names = ", ".join(list(causes)[:_MAX_NAMES]) + (" …" if len(causes) > _MAX_NAMES else "")
        foreign = _("It, or its namespace, lacks this installation's label, so Berth leaves it alone.")
        cause = next(iter(causes.values())) or foreign
        message = _("On %(cluster)s, the %(kind)s of %(projects)s does not follow the quotas. %(cause)s")
        yield message % {"cluster": cluster, "kind": kind, "projects": names, "cause": cause}
