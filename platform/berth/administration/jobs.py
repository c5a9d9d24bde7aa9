from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.authentication import caller
from core.api.permissions import IsAdministrator
from core.api.views import APIView
from jobs.api.replies import JobDetail
from jobs.api.views import visible_job
from jobs.controls import job_abandon_pods


class AbandonPodsView(APIView):
    permission_classes = [IsAdministrator]

    @extend_schema(request=None, responses=JobDetail)
    def post(self, request: Request, id: int) -> Response:
        """For administrators: give back the quota of a job that is stuck stopping. Its pods may still exist."""
        job_abandon_pods(job=visible_job(request, id), by=caller(request))
        return Response(JobDetail.of(visible_job(request, id), reader=caller(request)))
