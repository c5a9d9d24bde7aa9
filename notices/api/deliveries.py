from typing import Any

from django.shortcuts import get_object_or_404
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers
from rest_framework.generics import GenericAPIView
from rest_framework.request import Request
from rest_framework.response import Response

from core.api.pagination import IdCursorPagination
from core.api.serializers import ResponseSerializer
from core.api.views import APIView, IsAdministrator
from core.idempotency.decorators import idempotent
from notices.codes import DeliveryState, Event, Fault
from notices.deliveries import delivery_retry
from notices.models import Delivery

_MAX_ID = 2**63 - 1


class DeliveryError(ResponseSerializer):
    code = serializers.ChoiceField(Fault.choices, source="fault")
    message = serializers.CharField(source="last_error")


class NoticeDelivery(ResponseSerializer):
    id = serializers.IntegerField()
    messageId = serializers.CharField(source="message_id", help_text="The webhook-id header. The same in every try.")
    webhook = serializers.IntegerField(source="webhook_id", allow_null=True, help_text="Null for an email.")
    user = serializers.CharField(source="user.username", allow_null=True, help_text="Whom an email is for.")
    event = serializers.ChoiceField(Event.choices)
    job = serializers.IntegerField(source="job_id", allow_null=True)
    state = serializers.ChoiceField(DeliveryState.choices)
    tries = serializers.IntegerField()
    lastError = serializers.SerializerMethodField()
    createdAt = serializers.DateTimeField(source="created_at")
    nextTryAt = serializers.DateTimeField(source="due_at", allow_null=True)
    sentAt = serializers.DateTimeField(source="sent_at", allow_null=True)

    @extend_schema_field(DeliveryError(allow_null=True))
    def get_lastError(self, delivery: Delivery) -> Any:
        return DeliveryError(delivery).data if delivery.fault else None


class DeliveryFilter(serializers.Serializer[Any]):
    webhook = serializers.IntegerField(min_value=1, max_value=_MAX_ID, required=False)
    job = serializers.IntegerField(source="job_id", min_value=1, max_value=_MAX_ID, required=False)
    state = serializers.ChoiceField(DeliveryState.choices, required=False)


class DeliveryListView(APIView, GenericAPIView[Delivery]):
    permission_classes = [IsAdministrator]
    pagination_class = IdCursorPagination
    queryset = Delivery.objects.select_related("user").defer("body")

    @extend_schema(operation_id="deliveries_list", parameters=[DeliveryFilter], responses=NoticeDelivery(many=True))
    def get(self, request: Request) -> Response:
        """For administrators: emails and webhook messages, newest first."""
        query = DeliveryFilter(data=request.query_params)
        query.is_valid(raise_exception=True)
        page = self.paginate_queryset(self.get_queryset().filter(**query.validated_data))
        return self.get_paginated_response(NoticeDelivery(page, many=True).data)


class DeliveryRetryView(APIView):
    permission_classes = [IsAdministrator]

    @idempotent
    @extend_schema(request=None, responses={202: NoticeDelivery})
    def post(self, request: Request, id: int) -> Response:
        """For administrators: send it again within seconds, under the same message id."""
        delivery = get_object_or_404(Delivery, pk=id)
        delivery_retry(delivery=delivery)
        return Response(NoticeDelivery(delivery).data, status=202)
