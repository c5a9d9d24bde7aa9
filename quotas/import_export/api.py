from typing import Any

from django.core.exceptions import RequestDataTooBig
from django.http import HttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from core.api.downloads import DownloadView
from core.api.problems import MEDIA_TYPE
from core.api.schema import Problem
from core.api.serializers import MultiPartParser, RequestSerializer, ResponseSerializer
from core.api.views import APIView, IsAdministrator
from quotas.import_export.columns import read_quota_table
from quotas.import_export.exporting import MEDIA_TYPES, export_download
from quotas.import_export.importing import plan_import, quotas_import
from quotas.import_export.tables import MAX_FILE_BYTES


class QuotaExportQuery(RequestSerializer):
    type = serializers.ChoiceField(list(MEDIA_TYPES), default="csv")


class QuotaExportView(DownloadView):
    permission_classes = [IsAdministrator]

    @extend_schema(
        operation_id="quotas_export",
        parameters=[QuotaExportQuery],
        responses={(200, media_type): OpenApiTypes.BINARY for media_type in MEDIA_TYPES.values()},
    )
    def get(self, request: Request) -> HttpResponse:
        """For administrators: every project's and member's quotas as a file."""
        query = QuotaExportQuery(data=request.query_params)
        query.is_valid(raise_exception=True)
        return export_download(query.validated_data["type"])


class QuotaImportBody(RequestSerializer):
    file = serializers.FileField(allow_empty_file=True, help_text="CSV or XLSX, laid out like the export.")
    dryRun = serializers.BooleanField(default=False, help_text="Only say what would change.")
    fingerprint = serializers.CharField(
        required=False, help_text="From a dry run. If the changes would now be others, none is made: 409."
    )


@extend_schema_field({"type": ["integer", "string", "null"]})
class CellField(serializers.ReadOnlyField):
    """As the export would have it. Null: not set."""


class QuotaDifference(ResponseSerializer):
    column = serializers.CharField()
    old = CellField()
    new = CellField()


class QuotaChange(ResponseSerializer):
    row = serializers.IntegerField()
    project = serializers.CharField()
    user = serializers.CharField(allow_blank=True, help_text="Empty for the project's own quota.")
    deviceType = serializers.CharField(source="device_type")
    differences = QuotaDifference(many=True)
    warning = serializers.CharField(allow_blank=True)


class QuotaImport(ResponseSerializer):
    applied = serializers.BooleanField()
    changes = QuotaChange(many=True, source="plan.changes")
    unchanged = serializers.IntegerField(source="plan.unchanged")
    ignoredColumns = serializers.ListField(child=serializers.CharField(), source="table.ignored_columns")
    fingerprint = serializers.CharField(source="plan.fingerprint")


class FileFault(ResponseSerializer):
    row = serializers.IntegerField(allow_null=True, help_text="As a spreadsheet numbers it. Null: the whole file.")
    column = serializers.CharField(allow_blank=True)
    message = serializers.CharField()


class FileProblem(Problem):
    faults = FileFault(many=True, required=False, help_text="With the code invalid_file.")


class QuotaImportView(APIView):
    permission_classes = [IsAdministrator]
    parser_classes = [MultiPartParser]

    @extend_schema(
        operation_id="quotas_import",
        request=QuotaImportBody,
        responses={200: QuotaImport, (400, MEDIA_TYPE): FileProblem},
    )
    def post(self, request: Request) -> Response:
        """For administrators: set the quotas that a file names, all or none."""
        fields = _fields_of(request)
        table = read_quota_table(fields["file"].read(MAX_FILE_BYTES + 1))
        if fields["dryRun"]:
            plan = plan_import(table.rows)
        else:
            plan = quotas_import(rows=table.rows, fingerprint=fields.get("fingerprint"))
        return Response(QuotaImport({"applied": not fields["dryRun"], "plan": plan, "table": table}).data)


def _fields_of(request: Request) -> Any:
    if int(request.META.get("CONTENT_LENGTH") or 0) > 2 * MAX_FILE_BYTES:  # Before Django spools it to disk.
        raise RequestDataTooBig
    # As a plain dict: from a form, DRF would take an empty fingerprint for none.
    body = QuotaImportBody(data=dict(request.data.items()))
    body.is_valid(raise_exception=True)
    return body.validated_data
