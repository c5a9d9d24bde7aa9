from django.urls import path
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from berth.urls import urlpatterns as berths
from jobs.models import Event


class InsertView(APIView):
    """This is the baseline for submissions. It has the same sign-in and body, and inserts one narrow row."""

    def post(self, request: Request) -> Response:
        return Response({"id": Event.objects.create(job_id=1, code="submitted", details=request.data).pk}, status=201)


urlpatterns = [path("api/v1/insert", InsertView.as_view()), *berths]
