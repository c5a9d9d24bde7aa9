from django.shortcuts import get_object_or_404
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from core.api.serializers import ResponseSerializer, list_serializer
from core.api.views import APIView, IsAdministrator
from jobs.codes import State
from jobs.reserved_nodes import find_occupants
from reservations.models import Reservation


class JobOnReservedNodes(ResponseSerializer):
    id = serializers.IntegerField(source="job.pk")
    name = serializers.CharField(source="job.name")
    user = serializers.CharField(source="job.user.username")
    project = serializers.CharField(source="job.project.name")
    state = serializers.ChoiceField(State.choices, source="job.state")
    nodes = serializers.ListField(child=serializers.CharField(), help_text="The reserved nodes that it is on.")
    endsBy = serializers.DateTimeField(allow_null=True, help_text="The end of its time limit. Null if it has none.")


class ReservationJobsView(APIView):
    permission_classes = [IsAdministrator]

    @extend_schema(responses=list_serializer("ReservationJobs", JobOnReservedNodes))
    def get(self, request: Request, id: int) -> Response:
        """For administrators: the jobs that are in the way of a reservation's current or next window."""
        return self.respond({"results": find_occupants(get_object_or_404(Reservation, pk=id))})
