"""Renaming and deleting, which a site file cannot say."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from django.core.exceptions import ValidationError
from django.db.models import Model, ProtectedError, RestrictedError
from django.http import Http404
from django.utils.translation import gettext as _
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.authentication import caller
from accounts.models import Project, User
from accounts.projects import project_save
from accounts.users import user_save
from berth.site.sections import current_site
from core.api.conditional import ConditionalView, tagged
from core.api.permissions import IsAdministrator
from core.api.serializers import Body
from core.audit.bulk import deletion_of, write_with_retries
from core.errors import Conflict, InvalidField
from quotas.allocations import projects_lock
from resources.models import Cluster, DeviceType
from resources.services import cluster_save, device_type_save


@dataclass(frozen=True)
class Section:
    model: type[Model]
    save: Callable[[Any], None]
    named_by: str = "name"


SECTIONS = {
    "clusters": Section(Cluster, lambda row: cluster_save(cluster=row)),
    "deviceTypes": Section(DeviceType, lambda row: device_type_save(device_type=row)),
    "users": Section(User, lambda row: user_save(user=row), "username"),
    "projects": Section(Project, lambda row: project_save(project=row)),
}


class NewName(Body):
    name = serializers.CharField()


@extend_schema(parameters=[OpenApiParameter("section", str, "path", enum=list(SECTIONS))])
class EntryView(ConditionalView):
    permission_classes = [IsAdministrator]

    def find(self, request: Request, section: str, name: str) -> Model:
        if found := SECTIONS.get(section):
            for row in found.model._default_manager.filter(**{found.named_by: name}):
                if getattr(row, found.named_by) == name:  # MySQL would also match another letter case.
                    return row
        raise Http404

    def lock(self) -> None:
        if isinstance(self.row, Project):
            projects_lock([self.row.pk])
        super().lock()
        self.find(self.request, **self.kwargs)  # It may have been renamed while this waited.

    def read(self, handler: Callable[..., Response], request: Request, **kwargs: Any) -> Response:
        response = handler(request, **kwargs)
        return tagged(response, response.data)

    def write(self, handler: Callable[..., Response], request: Request, **kwargs: Any) -> Response:
        under_lock = partial(super().write, handler, request, **kwargs)

        def delete() -> Response:
            self.row = self.find(request, **kwargs)
            self._deletion = deletion_of([self.row])  # For a large project it takes a second, so before the lock.
            return under_lock()

        return write_with_retries(delete) if request.method == "DELETE" else under_lock()

    def state(self) -> object:
        for entry in current_site().get(self.kwargs["section"], ()):
            if entry["name"] == self.kwargs["name"]:
                return entry
        raise Http404

    @extend_schema(operation_id="site_entry_retrieve", responses=OpenApiTypes.OBJECT)
    def get(self, request: Request, section: str, name: str) -> Response:
        """For administrators: one entry of `GET /site`."""
        return Response(self.state())

    @extend_schema(operation_id="site_entry_rename", request=NewName, responses={204: None})
    def patch(self, request: Request, section: str, name: str) -> Response:
        """For administrators: rename a cluster, device type, user or project. The last two only before any job."""
        body = NewName(data=request.data)
        body.is_valid(raise_exception=True)
        row = self.row
        try:
            if isinstance(row, Project) and row.jobs.exists():  # Its namespace and its Queue go by the name.
                raise Conflict("in_use", _("A project that has had jobs keeps its name."))
            if isinstance(row, User) and row.jobs.exists():  # So do their folders on volumes.
                raise Conflict("in_use", _("A user who has had jobs keeps their name."))
            setattr(row, SECTIONS[section].named_by, body.validated_data["name"])
            SECTIONS[section].save(row)
        except ValidationError as error:
            raise InvalidField("name", " ".join(dict.fromkeys(error.messages))) from None
        return Response(status=204)

    @extend_schema(operation_id="site_entry_destroy", responses={204: None})
    def delete(self, request: Request, section: str, name: str) -> Response:
        """For administrators: delete a cluster, device type, user or project, with what belongs to it."""
        row = self.row
        try:
            if row == caller(request):
                raise Conflict("in_use", _("Only another administrator can delete your account."))
            self._deletion.write()
        except (ProtectedError, RestrictedError) as error:
            kinds = sorted({str(each._meta.verbose_name_plural) for each in error.args[1]})
            message = _("%(name)s cannot be deleted, because these refer to it: %(kinds)s.")
            raise Conflict("in_use", message % {"name": name, "kinds": ", ".join(kinds)}) from None
        return Response(status=204)
