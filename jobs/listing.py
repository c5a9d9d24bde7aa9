"""Finding jobs, for the list page and the API alike."""

from django.db.models import F, Q, QuerySet
from django.utils.translation import gettext_lazy as _

from accounts.models import User
from jobs.models import Job

ORDERS = [
    ("newest", _("Newest first")),
    ("oldest", _("Oldest first")),
    ("name", _("By name")),
    ("size", _("Largest first")),
]
ORDERINGS = {"newest": ("-id",), "oldest": ("id",), "name": ("name", "id"), "size": ("-total_devices", "-id")}
FIRST_OR_ALONE = Q(array=None) | Q(array=F("pk"))


def any_in_states(*states: str) -> Q:
    """For jobs in one of them, and the first jobs of arrays that have such a job."""
    return Q(state__in=states) | Q(pk__in=Job.objects.filter(state__in=states, array__isnull=False).values("array"))


def jobs_matching(
    viewer: User,
    *,
    search: str = "",
    project: str = "",
    user: str = "",
    state: str = "",
    array: int | None = None,
    fold_arrays: bool = False,
    order: str = "newest",
) -> QuerySet[Job]:
    """Each word of `search` must be in the name, the image or the owner's name, or be the job's id."""
    exact = {"project__name": project, "user__username": user, "array": array}
    jobs = Job.objects.visible_to(viewer).filter(**{column: value for column, value in exact.items() if value})
    if fold_arrays:
        jobs = jobs.filter(FIRST_OR_ALONE)
    if state:
        jobs = jobs.filter(any_in_states(state) if fold_arrays else Q(state=state))
    for word in search.split():
        found = Q(name__icontains=word) | Q(image__icontains=word) | Q(user__username__icontains=word)
        number = word.removeprefix("#")
        jobs = jobs.filter(found | Q(pk=int(number)) if number.isdecimal() and len(number) < 19 else found)
    return jobs.annotate(total_devices=F("nodes") * F("devices_per_node")).order_by(*ORDERINGS[order])
