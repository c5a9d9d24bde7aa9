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


def jobs_matching(
    viewer: User, *, search: str = "", project: str = "", user: str = "", state: str = "", order: str = "newest"
) -> QuerySet[Job]:
    """Each word of `search` must be in the name, the image or the owner's name, or be the job's id."""
    exact = {"project__name": project, "user__username": user, "state": state}
    jobs = Job.objects.visible_to(viewer).filter(**{column: value for column, value in exact.items() if value})
    for word in search.split():
        found = Q(name__icontains=word) | Q(image__icontains=word) | Q(user__username__icontains=word)
        number = word.removeprefix("#")
        jobs = jobs.filter(found | Q(pk=int(number)) if number.isdecimal() and len(number) < 19 else found)
    return jobs.annotate(total_devices=F("nodes") * F("devices_per_node")).order_by(*ORDERINGS[order])
