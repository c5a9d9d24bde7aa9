"""How the collector tells the tracker which attempts need a look. A periodic full listing catches what it misses."""

from collections.abc import Collection, Iterable

from resources.duties.waking import wake
from resources.models import Stir

EVERYTHING = "*"  # The watches began anew, and may have missed something.


def stirs_note(*, cluster_id: int, attempt_keys: Iterable[str]) -> None:
    if Stir.objects.bulk_create([Stir(cluster_id=cluster_id, attempt_key=key) for key in attempt_keys], batch_size=500):
        wake("track", cluster_id)


def stirs_read(*, cluster_id: int) -> dict[int, str]:
    """By id. Read them before looking and clear them after, so that neither a change nor a crash in between is lost."""
    return dict(Stir.objects.filter(cluster_id=cluster_id).order_by("pk").values_list("pk", "attempt_key")[:5000])


def stirs_clear(*, ids: Collection[int]) -> None:
    if ids:
        Stir.objects.filter(pk__in=ids).delete()
