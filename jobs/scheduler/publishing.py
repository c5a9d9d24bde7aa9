"""What a pass leaves for the web processes, as it is stored. Nothing is lost if it cannot be read."""

import secrets
import time
import zlib
from dataclasses import dataclass
from typing import TypeVar

import msgspec

from accounts.models import Membership
from jobs.models import Publication
from jobs.scheduler.passes import Pass
from planning.bulletin import Bulletin, bulletin_of
from planning.foresight import Foresight, foresight_of
from planning.quota import Owner
from resources.models import Cluster

T = TypeVar("T")

BULLETIN, FORESIGHT = "bulletin", "foresight"


@dataclass(frozen=True)
class Edition:
    bulletin: Bulletin
    made_at: float
    last_job: int  # Any job with a higher id came too late for it.


def bulletin_publish(*, cluster: Cluster, made: Pass) -> str:
    """Returns its version."""
    standing, owners = made.standing, []
    if made.outlook.line.shares:
        members = Membership.objects.filter(project__cluster_links__cluster=cluster)
        owners = [Owner(*row) for row in members.values_list("project_id", "user_id")]
    bulletin = bulletin_of(made.outlook, pods=standing.holds, promises=standing.promises, owners=owners)
    last_job = max([made.marks.last_job, *(job.pk for job in made.jobs[-1:]), *standing.admitted_jobs])
    return _store(cluster, BULLETIN, Edition(bulletin, time.time(), last_job))


def foresight_publish(*, cluster: Cluster, made: Pass) -> None:
    _store(cluster, FORESIGHT, foresight_of(made.outlook))


def publications_withdraw(*, cluster: Cluster) -> None:
    Publication.objects.filter(cluster=cluster).delete()


def published_edition(cluster_id: int) -> tuple[str | None, Edition | None]:
    """The stored version, and the edition unless it is missing or unreadable."""
    return _fetch(cluster_id, BULLETIN, Edition)


def published_foresight(cluster_id: int) -> tuple[str | None, Foresight | None]:
    return _fetch(cluster_id, FORESIGHT, Foresight)


def _store(cluster: Cluster, kind: str, content: object) -> str:
    version = secrets.token_hex(8)
    fresh = {"version": version, "content": zlib.compress(msgspec.msgpack.encode(content), level=1)}
    if not Publication.objects.filter(cluster=cluster, kind=kind).update(**fresh):
        Publication.objects.update_or_create(cluster=cluster, kind=kind, defaults=fresh)
    return version


def _fetch(cluster_id: int, kind: str, shape: type[T]) -> tuple[str | None, T | None]:
    for version, content in Publication.objects.filter(cluster=cluster_id, kind=kind).values_list("version", "content"):
        try:
            return version, msgspec.msgpack.decode(zlib.decompress(content), type=shape)
        except (zlib.error, msgspec.DecodeError):  # Another release wrote it. The next pass replaces it.
            return version, None
    return None, None
