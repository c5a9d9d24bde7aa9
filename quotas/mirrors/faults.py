"""What keeps a mirror from being as it should, for administrators to see."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from django.utils.translation import gettext as _

from quotas.models import MirrorFault

NOT_OURS = ""  # A cause that is worded when it is shown.
_NAMES_SHOWN = 5


def faults_record(*, cluster_id: int, project_id: int | None, causes: Mapping[str, str | None]) -> None:
    """By kind of object. None clears a fault, and kinds that are not named stay."""
    whose = {"cluster_id": cluster_id, "project_id": project_id}
    stored = dict(MirrorFault.objects.filter(**whose).values_list("kind", "cause"))
    for kind, cause in causes.items():
        if cause == stored.get(kind):
            continue
        if cause is None:
            MirrorFault.objects.filter(**whose, kind=kind).delete()
        else:
            MirrorFault.objects.update_or_create(
                {"cause": cause}, cluster_id=cluster_id, project_id=project_id, kind=kind
            )


def fault_sentences() -> Iterator[str]:
    """One for each cluster and kind, since a missing permission affects every project alike."""
    alike: defaultdict[tuple[str, str, bool], dict[str, str]] = defaultdict(dict)
    rows = MirrorFault.objects.order_by("cluster__name", "kind", "project__name")
    for cluster, kind, project, cause in rows.values_list("cluster__name", "kind", "project__name", "cause"):
        if project:
            alike[cluster, kind, cause == NOT_OURS][project] = cause
        else:
            message = _("On %(cluster)s, Berth cannot clear away a %(kind)s that is no longer wanted. %(cause)s")
            yield message % {"cluster": cluster, "kind": kind, "cause": cause}
    for (cluster, kind, _not_ours), causes in alike.items():
        names = ", ".join(list(causes)[:_NAMES_SHOWN]) + (" …" if len(causes) > _NAMES_SHOWN else "")
        foreign = _("It, or its namespace, lacks this installation's label, so Berth leaves it alone.")
        cause = next(iter(causes.values())) or foreign
        message = _("On %(cluster)s, the %(kind)s of %(projects)s does not follow the quotas. %(cause)s")
        yield message % {"cluster": cluster, "kind": kind, "projects": names, "cause": cause}
