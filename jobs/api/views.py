from collections.abc import Callable, Iterable, Mapping
from typing import Any

from django.shortcuts import get_object_or_404
from django.urls import reverse
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.generics import GenericAPIView
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.authentication import caller
from core.api.conditional import ConditionalView
from core.api.serializers import ready
from core.api.views import APIView
from jobs.api import bodies, replies
from jobs.api.pagination import JobPages
from jobs.bulk_controls import job_control, jobs_cancel
from jobs.controls import job_cancel, job_correct, job_hold, job_prioritise, job_release
from jobs.forecasting.inquiry import inquire
from jobs.forecasting.preview import manifest_of, manifest_preview
from jobs.lists.finding import Listing
from jobs.models import Job
from jobs.submission import job_hand_in
from planning.reasons import Reason

IDEMPOTENCY_KEY = OpenApiParameter(
    "Idempotency-Key", str, "header", description="A repeat returns the first job. With another body: 422."
)


def visible_job(request: Request, id: int) -> Job:
    return get_object_or_404(Job.objects.visible_to(caller(request)), pk=id)


class ChoicesView(APIView):
    @extend_schema(parameters=[bodies.ChoicesQuery], responses=replies.Choices)
    def get(self, request: Request) -> Response:
        """The sizes on offer to the caller, each with its verdict."""
        spec = bodies.ChoicesQuery.spec_of(request.query_params)
        return Response(ready(replies.Choices).to_representation(inquire(user=caller(request), spec=spec).offer()))


class ForecastView(APIView):
    @extend_schema(request=bodies.ForecastBody, responses=replies.Forecast)
    def post(self, request: Request) -> Response:
        """Whether this job would start now, and if not, why. Nothing is stored."""
        spec = bodies.ForecastBody.spec_of(request.data)
        return Response(ready(replies.Forecast).to_representation(inquire(user=caller(request), spec=spec).forecast()))


class JobListView(APIView, GenericAPIView[Job]):
    pagination_class = JobPages
    queryset = Job.objects.none()  # For the schema; each request narrows its own.

    @extend_schema(operation_id="jobs_list", parameters=[bodies.JobFilter], responses=replies.JobSummary(many=True))
    def get(self, request: Request) -> Response:
        """The jobs of the caller's projects, by default newest first."""
        query = bodies.JobFilter(data=request.query_params)
        query.is_valid(raise_exception=True)
        return JobPages().reply(request, Listing(caller(request), **query.validated_data))

    @extend_schema(
        parameters=[IDEMPOTENCY_KEY, bodies.Patience], request=bodies.JobBody, responses={201: replies.JobDetail}
    )
    def post(self, request: Request) -> Response:
        """Submit a job. One that would be refused gets 400 with the reason as its code."""
        return _submit(request, request.data)


class JobsCancelView(APIView):
    @extend_schema(operation_id="jobs_cancel_many", request=bodies.JobIds, responses=replies.JobList)
    def post(self, request: Request) -> Response:
        """Cancel several jobs, or none if any is not the caller's to cancel."""
        body = bodies.JobIds(data=request.data)
        body.is_valid(raise_exception=True)
        jobs = jobs_cancel(by=caller(request), **body.validated_data)
        return Response({"results": replies.JobSummary.of_each(jobs, reader=caller(request))})


class JobView(ConditionalView):
    tagged_fields = ["image", "command", "env", "priority", "held"]

    def find(self, request: Request, id: int) -> Job:
        return visible_job(request, id)


class JobDetailView(JobView):
    @extend_schema(responses=replies.JobDetail)
    def get(self, request: Request, id: int) -> Response:
        """One job, with its attempts."""
        return Response(replies.JobDetail.of(self.row, reader=caller(request)))

    @extend_schema(parameters=[bodies.Reach], request=bodies.CorrectionBody, responses=replies.JobDetail)
    def patch(self, request: Request, id: int) -> Response:
        """Correct a queued job. It keeps its place."""
        body = bodies.CorrectionBody(data=request.data)
        body.is_valid(raise_exception=True)
        return _control(job_correct, request, id, **body.validated_data)


class JobCancelView(JobView):
    @extend_schema(parameters=[bodies.Reach], request=None, responses=replies.JobDetail)
    def post(self, request: Request, id: int) -> Response:
        """Cancel a job. It is `stopping` until its pods are gone. A job that has ended stays as it is."""
        return _control(job_cancel, request, id)


class JobHoldView(JobView):
    @extend_schema(parameters=[bodies.Reach], request=None, responses=replies.JobDetail)
    def post(self, request: Request, id: int) -> Response:
        """Keep a job from being admitted. One that is already in the cluster goes on, but is not tried again."""
        return _control(job_hold, request, id)


class JobReleaseView(JobView):
    @extend_schema(parameters=[bodies.Reach], request=None, responses=replies.JobDetail)
    def post(self, request: Request, id: int) -> Response:
        """Let a held job go on from its old place in the queue."""
        return _control(job_release, request, id)


class JobPriorityView(JobView):
    @extend_schema(parameters=[bodies.Reach], request=bodies.PriorityBody, responses=replies.JobDetail)
    def post(self, request: Request, id: int) -> Response:
        """Change a job's priority: its owner up to the project's ceiling, a manager beyond it."""
        body = bodies.PriorityBody(data=request.data)
        body.is_valid(raise_exception=True)
        return _control(job_prioritise, request, id, **body.validated_data)


class JobCloneView(APIView):
    @extend_schema(
        parameters=[IDEMPOTENCY_KEY, bodies.Patience],
        request=bodies.JobBody(partial=True),
        responses={201: replies.JobDetail},
    )
    def post(self, request: Request, id: int) -> Response:
        """Submit a copy as the caller's own job. Fields in the body replace the original's.

        Someone else's private variables are left out, and the forecast's `notes` name them.
        """
        original = bodies.body_of(visible_job(request, id), by=caller(request))
        if not isinstance(request.data, Mapping):
            return _submit(request, request.data)
        if "nodes" in request.data:
            del original.body["kind"]  # It follows from the new size.
        notes = [] if "env" in request.data else original.notes
        return _submit(request, {**original.body, **dict(request.data.items())}, notes)


class ManifestPreviewView(APIView):
    @extend_schema(request=bodies.JobBody, responses=replies.Manifest)
    def post(self, request: Request) -> Response:
        """The Volcano Job that this job would become. Nothing is stored."""
        spec = bodies.JobBody.spec_of(request.data)
        return Response(replies.Manifest(manifest_preview(user=caller(request), spec=spec)).data)


class JobManifestView(APIView):
    @extend_schema(parameters=[bodies.AttemptQuery], responses=replies.Manifest)
    def get(self, request: Request, id: int) -> Response:
        """The job's Volcano Job, exactly as it was sent once the job is admitted."""
        job = visible_job(request, id)
        query = bodies.AttemptQuery(data=request.query_params)
        query.is_valid(raise_exception=True)
        return Response(replies.Manifest(manifest_of(job=job, reader=caller(request), **query.validated_data)).data)


def _submit(request: Request, body: object, notes: Iterable[Reason] = ()) -> Response:
    spec = bodies.JobBody.spec_of(body)
    patience = ready(bodies.Patience).run_validation(request.query_params.dict())
    key = request.headers.get("Idempotency-Key", "")
    job, events = job_hand_in(user=caller(request), spec=spec, idempotency_key=key, notes=notes, **patience)
    told = replies.JobDetail.of(job, reader=job.user) if events is None else replies.JobDetail.as_submitted(job, events)
    return Response(told, status=201, headers={"Location": reverse("api-job", args=[job.pk])})


def _control(action: Callable[..., None], request: Request, id: int, **arguments: Any) -> Response:
    reach = bodies.Reach(data=request.query_params)
    reach.is_valid(raise_exception=True)
    job_control(action, job=visible_job(request, id), by=caller(request), **reach.validated_data, **arguments)
    return Response(replies.JobDetail.of(visible_job(request, id), reader=caller(request)))
