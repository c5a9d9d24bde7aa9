"""Whose use a viewer may see: a member their own, a manager also their projects', an administrator everyone's."""

from dataclasses import dataclass
from typing import TypeVar

from django.db.models import F, Model, Q, QuerySet

from accounts.models import Project, User
from accounts.selectors import managed_projects
from jobs.models import Job
from resources.models import Cluster, DeviceType

Row = TypeVar("Row", bound=Model)

DIMENSIONS: dict[str, tuple[type[Model], str]] = {
    "project": (Project, "name"),
    "user": (User, "username"),
    "device_type": (DeviceType, "name"),
    "cluster": (Cluster, "name"),
}


@dataclass(frozen=True)
class Scope:
    """An empty name narrows nothing. A name that the viewer may not see gives what an unknown one does."""

    viewer: User
    project: str = ""
    user: str = ""
    device_type: str = ""
    cluster: str = ""

    def narrow(self, rows: QuerySet[Row], through: str = "") -> QuerySet[Row]:
        # Adding 0 keeps the database from walking a user's or project's index, which spans all of history.
        rows = rows.alias(**{f"{name}_key": F(f"{through}{name}_id") + 0 for name in DIMENSIONS})
        if not self.viewer.is_superuser:
            managed = list(managed_projects(self.viewer).values_list("pk", flat=True))
            rows = rows.filter(Q(user_key=self.viewer.pk) | Q(project_key__in=managed))
        for dimension, (model, column) in DIMENSIONS.items():
            if name := getattr(self, dimension):
                keys = list(model._default_manager.filter(**{column: name}).values_list("pk", flat=True))
                rows = rows.filter(**{f"{dimension}_key__in": keys})
        return rows


def may_see_use(viewer: User, job: Job) -> bool:
    return job.user_id == viewer.pk or managed_projects(viewer).filter(pk=job.project_id).exists()
