"""Renaming and deleting, which a site file cannot say."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Model, ProtectedError, RestrictedError
from django.http import Http404
from django.utils.translation import gettext as _
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from accounts.authentication import caller
from accounts.models import Project, User
from accounts.projects import project_save
from accounts.users import user_save
from berth.api.permissions import IsAdministrator
from berth.api.serializers import Body
from berth.errors import Conflict, InvalidField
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
class EntryView(APIView):
    permission_classes = [IsAdministrator]

    @extend_schema(operation_id="site_entry_rename", request=NewName, responses={204: None})
    def patch(self, request: Request, section: str, name: str) -> Response:
        """For administrators: rename a cluster, device type, user or project. The last two only before any job."""
        body = NewName(data=request.data)
        body.is_valid(raise_exception=True)
        try:
            with transaction.atomic():
                row = _locked(section, name)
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
        try:
            with transaction.atomic():
                row = _locked(section, name)
                if row == caller(request):
                    raise Conflict("in_use", _("Only another administrator can delete your account."))
                row.delete()
        except (ProtectedError, RestrictedError) as error:
            kinds = sorted({str(each._meta.verbose_name_plural) for each in error.args[1]})
            message = _("%(name)s cannot be deleted, because these refer to it: %(kinds)s.")
            raise Conflict("in_use", message % {"name": name, "kinds": ", ".join(kinds)}) from None
        return Response(status=204)


def _locked(section: str, name: str) -> Model:
    if found := SECTIONS.get(section):
        for row in found.model._default_manager.select_for_update().filter(**{found.named_by: name}):
            if getattr(row, found.named_by) == name:  # MySQL would also match another letter case.
                return row
    raise Http404
