"""The limit on one user's queued jobs."""

from typing import NamedTuple

from django.conf import settings
from django.db.models import Count
from django.utils.translation import gettext as _

from accounts.models import User
from core.errors import Conflict
from jobs.codes import State
from jobs.models import Job


class _Census(NamedTuple):
    last_job: int
    queued: dict[int, int]  # By user.


_census = _Census(0, {})


def queued_limit_check(*, user: User, adding: int, last_job: int) -> None:
    """`last_job` is the highest id of any job.

    Nobody has submitted more jobs since the last count than ids were given out. So jobs are counted again only
    when that many would pass the limit, and nearly every submission needs no query.
    """
    global _census
    most, census = settings.BERTH_QUEUED_JOBS_PER_USER, _census
    since = last_job - census.last_job
    if not most or 0 <= since <= most - adding - census.queued.get(user.pk, 0):
        return
    counts = Job.objects.filter(state=State.QUEUED).order_by().values_list("user").annotate(Count("pk"))
    census = _census = _Census(last_job, dict(counts))
    if (queued := census.queued.get(user.pk, 0)) + adding > most:
        message = _(
            "You have %(queued)s jobs queued, and %(adding)s more would pass the limit of %(most)s. "
            "Cancel some, or wait until they start."
        )
        raise Conflict("too_many_queued", message % {"queued": queued, "adding": adding, "most": most})
