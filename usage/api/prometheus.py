from django.shortcuts import get_object_or_404
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from core.api.serializers import RequestSerializer, ResponseSerializer
from core.api.views import APIView, ConditionalView, IsAdministrator
from resources.models import Cluster
from usage.models import MOST_IDLE_MINUTES, Prometheus
from usage.prometheus.servers import EDITABLE, prometheus_delete, prometheus_save
from usage.validators import validate_prometheus_address


class PrometheusBody(RequestSerializer):
    url = serializers.CharField(max_length=1000, validators=[validate_prometheus_address])
    idlePercent = serializers.IntegerField(
        source="idle_percent", required=False, min_value=1, max_value=100, help_text="Left out, it stays; at first 5."
    )
    idleMinutes = serializers.IntegerField(
        source="idle_minutes",
        required=False,
        min_value=1,
        max_value=MOST_IDLE_MINUTES,
        help_text="Left out, it stays; at first 30.",
    )


class PrometheusSummary(ResponseSerializer):
    cluster = serializers.CharField(source="cluster.name")
    url = serializers.CharField()
    idlePercent = serializers.IntegerField(source="idle_percent")
    idleMinutes = serializers.IntegerField(source="idle_minutes")
    readAt = serializers.DateTimeField(source="read_at", allow_null=True, help_text="The last reading that worked.")
    error = serializers.CharField(source="last_error", help_text="Empty unless the last try failed.")


class PrometheusList(ResponseSerializer):
    results = PrometheusSummary(many=True)


class PrometheusListView(APIView):
    permission_classes = [IsAdministrator]

    @extend_schema(operation_id="usage_prometheus_list", responses=PrometheusList)
    def get(self, request: Request) -> Response:
        """For administrators: each cluster's Prometheus, and how reading it goes."""
        return Response(PrometheusList({"results": Prometheus.objects.select_related("cluster")}).data)


class PrometheusDetailView(ConditionalView):
    permission_classes = [IsAdministrator]
    etag_fields = EDITABLE

    def find(self, request: Request, cluster: str) -> Prometheus:
        return get_object_or_404(Prometheus, cluster__name=cluster)

    @extend_schema(operation_id="usage_prometheus_retrieve", responses=PrometheusSummary)
    def get(self, request: Request, cluster: str) -> Response:
        """For administrators: one cluster's Prometheus."""
        return Response(PrometheusSummary(self.row).data)

    @extend_schema(operation_id="usage_prometheus_set", request=PrometheusBody, responses=PrometheusSummary)
    def put(self, request: Request, cluster: str) -> Response:
        """For administrators: set a cluster's Prometheus. It is first read in the background, within a minute."""
        found = get_object_or_404(Cluster, name=cluster)
        body = PrometheusBody(data=request.data)
        body.is_valid(raise_exception=True)
        server = Prometheus.objects.filter(cluster=found).first() or Prometheus(cluster=found)
        for name, value in body.validated_data.items():
            setattr(server, name, value)
        prometheus_save(server=server)
        return Response(PrometheusSummary(server).data)

    @extend_schema(operation_id="usage_prometheus_delete", responses={204: None})
    def delete(self, request: Request, cluster: str) -> Response:
        """For administrators: stop reading a cluster's Prometheus. What was read stays."""
        prometheus_delete(server=self.row)
        return Response(status=204)
