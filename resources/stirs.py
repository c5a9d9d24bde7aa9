"""How the collector tells the tracker which attempts need a look. A full look stands behind it."""

from collections.abc import Iterable

from resources.duties import wake
from resources.models import Stir

EVERYTHING = "*"  # The watches began anew, and may have missed something.


def stirs_note(*, cluster_id: int, attempt_keys: Iterable[str]) -> None:
    if Stir.objects.bulk_create([Stir(cluster_id=cluster_id, attempt_key=key) for key in attempt_keys], batch_size=500):
        wake("track", cluster_id)


def stirs_take(*, cluster_id: int) -> set[str]:
    """Call it before looking, so that a change during the look is noted again."""
    noted = dict(Stir.objects.filter(cluster_id=cluster_id).values_list("pk", "attempt_key")[:5000])
    if noted:
        Stir.objects.filter(pk__in=noted).delete()
    return set(noted.values())
