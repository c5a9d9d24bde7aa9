"""The routes that forecast, submit, list and control jobs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from django.shortcuts import get_object_or_404
from django.urls import reverse
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.generics import GenericAPIView
from rest_framework.pagination import Cursor
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.authentication import caller
from core.api.pagination import IdCursorPagination
from core.api.serializers import cached_serializer
from core.api.views import APIView, ConditionalView
from jobs.actions.controls import (
    job_control,
    jobs_cancel,
    jobs_cancel_by_id,
    jobs_correct,
    jobs_hold,
    jobs_prioritise,
    jobs_release,
)
from jobs.actions.submit import job_submit
from jobs.api import serializers
from jobs.forecasting.forecaster import get_forecaster
from jobs.lists.filters import JobListing
from jobs.manifest_preview import get_manifest, manifest_preview
from jobs.models import Job
from jobs.spec.serializers import CorrectionBody, ForecastBody, JobBody, copy_job_body
from planning.reasons import Reason

IDEMPOTENCY_KEY = OpenApiParameter(
    "Idempotency-Key", str, "header", description="A repeat returns the first job. With another body: 422."
)


class JobPages(IdCursorPagination):
    """Uses DRF's cursor to hold a job's id in every order. DRF's own paging would count its way through a tie."""

    def reply(self, request: Request, listing: JobListing) -> Response:
        self.base_url = request.build_absolute_uri()
        size = self.get_page_size(request) or self.page_size
        page = listing.page(size, **self._start(request))
        links = {
            "next": self._link(page.jobs[-1], reverse=False) if page.jobs and page.has_next else None,
            "previous": self._link(page.jobs[0], reverse=True) if page.jobs and page.has_previous else None,
        }
        return Response({**links, "results": serializers.JobSummary.of_each(page.jobs, reader=caller(request))})

    def _start(self, request: Request) -> dict[str, int]:
        cursor = self.decode_cursor(request)
        if cursor is None or cursor.position is None:
            return {}
        return {"before" if cursor.reverse else "after": int(cursor.position)}

    def _link(self, job: Job, *, reverse: bool) -> str:
        return self.encode_cursor(Cursor(offset=0, reverse=reverse, position=job.pk))


def visible_job(request: Request, id: int) -> Job:
    return get_object_or_404(Job.objects.visible_to(caller(request)), pk=id)


class ChoicesView(APIView):
    @extend_schema(parameters=[serializers.ChoicesQuery], responses=serializers.Choices)
    def get(self, request: Request) -> Response:
        """The sizes on offer to the caller, each with its verdict."""
        spec = serializers.ChoicesQuery.parse_spec(request.query_params)
        return Response(
            cached_serializer(serializers.Choices).to_representation(
                get_forecaster(user=caller(request), spec=spec).offer()
            )
        )


class ForecastView(APIView):
    @extend_schema(request=ForecastBody, responses=serializers.Forecast)
    def post(self, request: Request) -> Response:
        """Whether this job would start now, and if not, why. Nothing is stored."""
        spec = ForecastBody.parse_spec(request.data)
        return Response(
            cached_serializer(serializers.Forecast).to_representation(
                get_forecaster(user=caller(request), spec=spec).forecast().as_json()
            )
        )


class JobListView(APIView, GenericAPIView[Job]):
    pagination_class = JobPages
    queryset = Job.objects.none()  # Only the schema generator reads this.

    @extend_schema(
        operation_id="jobs_list", parameters=[serializers.JobFilter], responses=serializers.JobSummary(many=True)
    )
    def get(self, request: Request) -> Response:
        """The jobs of the caller's projects, by default newest first."""
        query = serializers.JobFilter(data=request.query_params)
        query.is_valid(raise_exception=True)
        return JobPages().reply(request, JobListing(caller(request), **query.validated_data))

    @extend_schema(
        parameters=[IDEMPOTENCY_KEY, serializers.MayQueueQuery],
        request=JobBody,
        responses={201: serializers.JobDetail},
    )
    def post(self, request: Request) -> Response:
        """Submit a job. One that would be refused gets 400 with the reason as its code."""
        return _submit(request, request.data)


class JobsCancelView(APIView):
    @extend_schema(operation_id="jobs_cancel_many", request=serializers.JobIds, responses=serializers.JobList)
    def post(self, request: Request) -> Response:
        """Cancel several jobs, or none if any is not the caller's to cancel."""
        body = serializers.JobIds(data=request.data)
        body.is_valid(raise_exception=True)
        jobs_cancel_by_id(by=caller(request), **body.validated_data)
        jobs = list(Job.objects.visible_to(caller(request)).filter(pk__in=body.validated_data["ids"]).order_by("pk"))
        return Response({"results": serializers.JobSummary.of_each(jobs, reader=caller(request))})


class JobView(ConditionalView):
    etag_fields = ["image", "command", "env", "priority", "held"]

    def find(self, request: Request, id: int) -> Job:
        return visible_job(request, id)


class JobDetailView(JobView):
    @extend_schema(responses=serializers.JobDetail)
    def get(self, request: Request, id: int) -> Response:
        """One job, with its attempts."""
        return Response(serializers.JobDetail.of(self.row, reader=caller(request)))

    @extend_schema(parameters=[serializers.ArrayScopeQuery], request=CorrectionBody, responses=serializers.JobDetail)
    def patch(self, request: Request, id: int) -> Response:
        """Correct a queued job. It keeps its queue position."""
        body = CorrectionBody(data=request.data)
        body.is_valid(raise_exception=True)
        return _control(jobs_correct, request, id, **body.validated_data)


class JobCancelView(JobView):
    @extend_schema(parameters=[serializers.ArrayScopeQuery], request=None, responses=serializers.JobDetail)
    def post(self, request: Request, id: int) -> Response:
        """Cancel a job. It is `stopping` until its pods are gone. A job that has ended stays as it is."""
        return _control(jobs_cancel, request, id)


class JobHoldView(JobView):
    @extend_schema(parameters=[serializers.ArrayScopeQuery], request=None, responses=serializers.JobDetail)
    def post(self, request: Request, id: int) -> Response:
        """Keep a job from being admitted. One that is already in the cluster goes on, but is not tried again."""
        return _control(jobs_hold, request, id)


class JobReleaseView(JobView):
    @extend_schema(parameters=[serializers.ArrayScopeQuery], request=None, responses=serializers.JobDetail)
    def post(self, request: Request, id: int) -> Response:
        """Let a held job go on from its old queue position."""
        return _control(jobs_release, request, id)


class JobPriorityView(JobView):
    @extend_schema(
        parameters=[serializers.ArrayScopeQuery], request=serializers.PriorityBody, responses=serializers.JobDetail
    )
    def post(self, request: Request, id: int) -> Response:
        """Change a job's priority: its owner up to the project's maximum, a manager beyond it."""
        body = serializers.PriorityBody(data=request.data)
        body.is_valid(raise_exception=True)
        return _control(jobs_prioritise, request, id, **body.validated_data)


class JobCloneView(APIView):
    @extend_schema(
        parameters=[IDEMPOTENCY_KEY, serializers.MayQueueQuery],
        request=JobBody(partial=True),
        responses={201: serializers.JobDetail},
    )
    def post(self, request: Request, id: int) -> Response:
        """Submit a copy as the caller's own job. Fields in the body replace the original's.

        Someone else's private variables are left out, and the forecast's `notes` name them.
        """
        original = copy_job_body(visible_job(request, id), by=caller(request))
        if not isinstance(request.data, Mapping):
            return _submit(request, request.data)
        if "nodes" in request.data:
            del original.body["kind"]  # The kind follows from the new size.
        notes = [] if "env" in request.data else original.notes
        return _submit(request, {**original.body, **dict(request.data.items())}, notes)


class ManifestPreviewView(APIView):
    @extend_schema(request=JobBody, responses=serializers.Manifest)
    def post(self, request: Request) -> Response:
        """The Volcano Job that this job would become. Nothing is stored."""
        spec = JobBody.parse_spec(request.data)
        return Response(serializers.Manifest(manifest_preview(user=caller(request), spec=spec)).data)


class JobManifestView(APIView):
    @extend_schema(parameters=[serializers.AttemptQuery], responses=serializers.Manifest)
    def get(self, request: Request, id: int) -> Response:
        """The job's Volcano Job, exactly as it was sent once the job is admitted."""
        job = visible_job(request, id)
        query = serializers.AttemptQuery(data=request.query_params)
        query.is_valid(raise_exception=True)
        return Response(
            serializers.Manifest(get_manifest(job=job, reader=caller(request), **query.validated_data)).data
        )


def _submit(request: Request, body: object, notes: Sequence[Reason] = ()) -> Response:
    spec = JobBody.parse_spec(body)
    patience = cached_serializer(serializers.MayQueueQuery).run_validation(request.query_params.dict())
    key = request.headers.get("Idempotency-Key", "")
    job, events = job_submit(user=caller(request), spec=spec, idempotency_key=key, notes=notes, **patience)
    told = (
        serializers.JobDetail.of(job, reader=job.user)
        if events is None
        else serializers.JobDetail.as_submitted(job, events)
    )
    return Response(told, status=201, headers={"Location": reverse("api-job", args=[job.pk])})


def _control(action: Callable[..., object], request: Request, id: int, **arguments: Any) -> Response:
    reach = serializers.ArrayScopeQuery(data=request.query_params)
    reach.is_valid(raise_exception=True)
    job_control(action, job=visible_job(request, id), by=caller(request), **reach.validated_data, **arguments)
    return Response(serializers.JobDetail.of(visible_job(request, id), reader=caller(request)))
