from collections.abc import Callable
from typing import Any

from django.utils.translation import gettext as _
from drf_spectacular.extensions import OpenApiSerializerExtension
from drf_spectacular.openapi import AutoSchema
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.authentication import caller
from berth.documents.items import DocumentError
from berth.site.applying import SiteConflict, site_apply
from berth.site.bodies import site_of_body
from berth.site.merging import Strategy
from berth.site.records import FILE_NAME
from berth.site.sections import SITE, current_site
from core.api.conditional import ConditionalView, PreconditionFailed, require_match, tagged
from core.api.permissions import IsAdministrator
from core.api.problems import MEDIA_TYPE
from core.api.schema import Problem
from core.api.serializers import Body, Shape
from core.audit.models import ACTIONS
from core.errors import Conflict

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
    force = serializers.BooleanField(default=False, help_text="Where an edit conflicts with the body, undo the edit.")
    overwrite = serializers.BooleanField(default=False, help_text="Undo every edit to the entries in the body.")
    name = serializers.RegexField(
        rf"^{FILE_NAME}$",
        required=False,
        help_text="Merge from the last document of this name. Without it, from the caller's last document.",
    )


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
    kept = SiteWarning(many=True, source="outcome.kept", help_text="Edits that differ from the body, and stay.")


class SiteProblem(Problem):
    conflicts = SiteWarning(many=True, required=False, help_text="With the code site_conflict: who changed what.")


class SiteView(ConditionalView):
    permission_classes = [IsAdministrator]

    def read(self, handler: Callable[..., Response], request: Request, **kwargs: Any) -> Response:
        response = handler(request, **kwargs)
        return tagged(response, response.data)

    def write(self, handler: Callable[..., Response], request: Request, **kwargs: Any) -> Response:
        """Without a transaction: `site_apply` plans without a lock, and checks `If-Match` each time that it plans."""
        response = handler(request, **kwargs)
        return tagged(response, current_site())

    @extend_schema(responses=Site)
    def get(self, request: Request) -> Response:
        """For administrators: every cluster, device type, user, project and image. No passwords or tokens."""
        return Response(current_site())

    @extend_schema(parameters=[SiteQuery], request=Site, responses={200: SiteOutcome, (409, MEDIA_TYPE): SiteProblem})
    def put(self, request: Request) -> Response:
        """For administrators: store what the body has changed since it was last sent, all or none."""
        # As a plain dict: DRF would take a bare ?dryRun for none, and apply the body.
        query = SiteQuery(data=request.query_params.dict())
        query.is_valid(raise_exception=True)
        options = query.validated_data
        # A caller whose ETag matches has seen every edit, so the body can say what becomes of them.
        has_read = request.headers.get("If-Match", "*").strip() != "*"
        try:
            outcome = site_apply(
                root=site_of_body(request.data),
                dry_run=options["dryRun"],
                strategy=Strategy.chosen(force=options["force"], overwrite=options["overwrite"] or has_read),
                name=options.get("name", ""),
                by=caller(request),
                precondition=lambda site: _require_unchanged(request, site),
            )
        except SiteConflict as error:
            opening = _("This conflicts with edits made elsewhere. Send their values, or undo them with force=true.")
            message = " ".join([opening, *map(str, error.problems[:5])])
            conflicts = SiteWarning(error.problems[:MOST_ERRORS], many=True).data
            raise Conflict("site_conflict", message, conflicts=conflicts) from None
        except DocumentError as error:
            errors = {each.path: each.message for each in error.problems[:MOST_ERRORS]}
            raise serializers.ValidationError(errors) from None
        return Response(SiteOutcome({"applied": not options["dryRun"], "outcome": outcome}).data)


def _require_unchanged(request: Request, site: dict[str, Any]) -> None:
    """`If-Match` has the ETag of the whole site or, for a body with a single entry, of that entry."""
    try:
        require_match(request, lambda: site)
    except PreconditionFailed:
        match list(request.data.items()) if isinstance(request.data, dict) else None:
            case [(section, [{"name": name}])]:
                entry = next((each for each in site.get(section, ()) if each.get("name") == name), None)
                require_match(request, lambda: entry)
            case _:
                raise
