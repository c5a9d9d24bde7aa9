from typing import Any, TypeVar

from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from django.utils import timezone
from django.utils.translation import gettext as _
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.authentication import caller
from core.api.downloads import DownloadView, download, to_csv
from core.api.serializers import RequestSerializer, ResponseSerializer
from core.api.views import APIView, IsAdministrator
from core.errors import Forbidden
from jobs.models import Job
from usage.api import replies
from usage.hours import device_hours, total_of
from usage.idle_nodes import idle_nodes
from usage.parameters import HoursQuery, IdleNodesQuery, OwnerQuery, PeriodQuery
from usage.periods import Period, Step
from usage.prometheus.selectors import idle_jobs, troubles, uses_of
from usage.scope import may_see_use
from usage.trends import Trends

Query = TypeVar("Query", bound=RequestSerializer)


class HoursView(APIView):
    @extend_schema(operation_id="usage_hours", parameters=[HoursQuery], responses=replies.UsageHours)
    def get(self, request: Request) -> Response:
        """Device-hours in a period: the caller's own, and those of the projects that they manage."""
        query = _checked(HoursQuery, request)
        by, step = query.validated_data["groupBy"], query.validated_data.get("step")
        rows = device_hours(query.scope(caller(request)), query.period, by=by, step=Step(step) if step else None)
        return _in_zone(replies.UsageHours, query.period, total={"held": total_of(rows)}, results=rows)


class TrendsView(APIView):
    @extend_schema(operation_id="usage_trends", parameters=[PeriodQuery], responses=replies.UsageTrends)
    def get(self, request: Request) -> Response:
        """Utilisation, fragmentation and waiting over a period, for each device type that is open to the caller."""
        query = _checked(PeriodQuery, request)
        trends = Trends(query.scope(caller(request)), query.period)
        return _in_zone(replies.UsageTrends, query.period, step=trends.step.value, results=trends.rows())


class IdleNodesView(APIView):
    permission_classes = [IsAdministrator]

    @extend_schema(operation_id="usage_idle_nodes", parameters=[IdleNodesQuery], responses=replies.IdleNodeList)
    def get(self, request: Request) -> Response:
        """For administrators: nodes whose devices have had no work, longest first."""
        query = _checked(IdleNodesQuery, request)
        nodes = idle_nodes(query.scope(caller(request)), hours=query.validated_data["hours"])
        return Response(replies.IdleNodeList({"results": nodes}).data)


class IdleJobsView(APIView):
    @extend_schema(operation_id="usage_idle_jobs", parameters=[OwnerQuery], responses=replies.IdleJobList)
    def get(self, request: Request) -> Response:
        """Running jobs that hold idle cards: the caller's own, and those of the projects that they manage."""
        scope = _checked(OwnerQuery, request).scope(caller(request))
        return Response(replies.IdleJobList({"warnings": troubles(scope.viewer), "results": idle_jobs(scope)}).data)


class JobDeviceUseView(APIView):
    @extend_schema(operation_id="jobs_device_use", responses=replies.JobDeviceUse)
    def get(self, request: Request, id: int) -> Response:
        """How busy a job's cards really were. For its owner, its project's managers and administrators."""
        viewer = caller(request)
        job = get_object_or_404(Job.objects.visible_to(viewer), pk=id)
        if not may_see_use(viewer, job):
            raise Forbidden("not_yours", _("Only the job's owner and the project's managers can see its use."))
        warnings = [each for each in troubles(viewer) if each.cluster == job.cluster.name]
        return Response(replies.JobDeviceUse({"warnings": warnings, "results": uses_of(job)}).data)


def as_csv(report: Any, name: str, query: type[RequestSerializer], row: type[ResponseSerializer]) -> type[APIView]:
    """The view of the same report's rows as a file."""

    class CsvView(DownloadView):
        permission_classes = report.permission_classes

        @extend_schema(
            operation_id=f"usage_{name.replace('-', '_')}_csv",
            description=f"The results of /usage/{name} as CSV.",
            parameters=[query],
            responses={(200, "text/csv"): OpenApiTypes.BINARY},
        )
        def get(self, request: Request) -> HttpResponse:
            columns, results = list(row().fields), report().get(request).data["results"]
            rows = ([each[column] for column in columns] for each in results)
            return download(f"usage-{name}.csv", to_csv([columns, *rows]), "text/csv")

    return CsvView


def _checked(kind: type[Query], request: Request) -> Query:
    query = kind(data=request.query_params)
    query.is_valid(raise_exception=True)
    return query


def _in_zone(shape: type[ResponseSerializer], period: Period, **content: Any) -> Response:
    with timezone.override(period.zone):
        return Response(shape(vars(period) | content).data)
