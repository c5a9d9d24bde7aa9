from typing import Any

from drf_spectacular.extensions import OpenApiSerializerExtension
from drf_spectacular.openapi import AutoSchema
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from accounts.authentication import caller
from berth.api.permissions import IsAdministrator
from berth.api.serializers import Body, Shape
from berth.audit.models import ACTIONS
from berth.documents.items import DocumentError
from berth.site.applying import site_apply
from berth.site.bodies import site_of_body
from berth.site.sections import SITE, current_site

MOST_ERRORS = 100


class Site(Shape):
    """The site file, as JSON."""


class _SiteExtension(OpenApiSerializerExtension):
    """The format's own tables describe it, so a new key needs nothing here."""

    target_class = Site

    def map_serializer(self, auto_schema: AutoSchema, direction: Any) -> dict[str, Any]:
        return SITE.schema()


class SiteQuery(Body):
    dryRun = serializers.BooleanField(default=False, help_text="Only say what would change.")


@extend_schema_field({"type": ["string", "number", "boolean", "array", "null"]})
class SiteValue(serializers.ReadOnlyField):
    """Null if it is not set, and for a whole entry."""


class SiteChange(Shape):
    action = serializers.ChoiceField(ACTIONS)
    path = serializers.ListField(
        child=serializers.CharField(), help_text="Keys and entries' names, such as projects, vision, quotas, A100."
    )
    old = SiteValue()
    new = SiteValue()


class SiteWarning(Shape):
    field = serializers.CharField(source="path", help_text="Such as projects[0].quotas.")
    message = serializers.CharField()


class SiteOutcome(Shape):
    applied = serializers.BooleanField()
    changes = SiteChange(many=True, source="outcome.changes")
    warnings = SiteWarning(many=True, source="outcome.warnings")


class SiteView(APIView):
    permission_classes = [IsAdministrator]

    @extend_schema(responses=Site)
    def get(self, request: Request) -> Response:
        """For administrators: every cluster, device type, user, project and image. No passwords or tokens."""
        return Response(current_site())

    @extend_schema(parameters=[SiteQuery], request=Site, responses=SiteOutcome)
    def put(self, request: Request) -> Response:
        """For administrators: store the entries that the body names, all or none. Others stay as they are."""
        # As a plain dict: DRF would take a bare ?dryRun for none, and apply the body.
        query = SiteQuery(data=request.query_params.dict())
        query.is_valid(raise_exception=True)
        dry_run = query.validated_data["dryRun"]
        try:
            outcome = site_apply(root=site_of_body(request.data), dry_run=dry_run, by=caller(request))
        except DocumentError as error:
            errors = {each.path: each.message for each in error.problems[:MOST_ERRORS]}
            raise serializers.ValidationError(errors) from None
        return Response(SiteOutcome({"applied": not dry_run, "outcome": outcome}).data)
