from typing import Any

from django.conf import settings
from django.shortcuts import get_object_or_404
from django.utils.translation import gettext as _
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers
from rest_framework.generics import GenericAPIView
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.authentication import caller
from accounts.models import Project, User
from core.api.pagination import IdCursorPagination
from core.api.serializers import RequestSerializer, ResponseSerializer
from core.api.views import APIView, ConditionalView, IsAdministrator
from core.idempotency.decorators import idempotent
from notices.models import (
    JOB_EVENTS,
    Delivery,
    DeliveryErrorCode,
    DeliveryState,
    Event,
    Preferences,
    Webhook,
    validate_address,
    validate_events,
)
from notices.selectors import load_preferences
from notices.sender import delivery_retry
from notices.services import preferences_set, webhook_delete, webhook_renew_secret, webhook_save, webhooks_test


class NoticeSettingsBody(RequestSerializer):
    email = serializers.EmailField(max_length=254, allow_blank=True, required=False, help_text="Empty: no emails.")
    events = serializers.ListField(child=serializers.ChoiceField(JOB_EVENTS), max_length=20, required=False)
    language = serializers.ChoiceField(settings.LANGUAGES, required=False)


class NoticeSettings(ResponseSerializer):
    emailAvailable = serializers.SerializerMethodField(help_text="False: the site sends no email.")
    email = serializers.CharField(source="user.email", allow_blank=True)
    events = serializers.ListField(child=serializers.ChoiceField(JOB_EVENTS))
    language = serializers.ChoiceField(settings.LANGUAGES)

    def get_emailAvailable(self, preferences: Preferences) -> bool:
        return settings.BERTH_EMAIL_ON


class NoticeSettingsView(ConditionalView):
    def find(self, request: Request) -> User:
        return caller(request)

    def state(self) -> object:
        return NoticeSettings(load_preferences(self.row)).data

    @extend_schema(responses=NoticeSettings)
    def get(self, request: Request) -> Response:
        """Which emails the caller gets about their jobs."""
        return Response(NoticeSettings(load_preferences(caller(request))).data)

    @extend_schema(request=NoticeSettingsBody, responses=NoticeSettings)
    def patch(self, request: Request) -> Response:
        """Change the caller's address, events or language."""
        body = NoticeSettingsBody(data=request.data)
        body.is_valid(raise_exception=True)
        return Response(NoticeSettings(preferences_set(user=caller(request), **body.validated_data)).data)


_MAX_ID = 2**63 - 1


class DeliveryError(ResponseSerializer):
    code = serializers.ChoiceField(DeliveryErrorCode.choices, source="fault")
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


class WebhookBody(RequestSerializer):
    name = serializers.CharField(max_length=100)
    url = serializers.CharField(max_length=1000, validators=[validate_address])
    project = serializers.CharField(max_length=63, allow_null=True, required=False, help_text="Null: every project.")
    events = serializers.ListField(
        child=serializers.ChoiceField(JOB_EVENTS),
        max_length=20,
        required=False,
        validators=[validate_events],
        help_text="A new webhook has all of them unless told.",
    )
    enabled = serializers.BooleanField(required=False)

    def validate_project(self, name: str | None) -> Project | None:
        project = Project.objects.filter(name=name).first()
        if name and not project:
            raise serializers.ValidationError(_("There is no project of this name."))
        return project


class WebhookSummary(ResponseSerializer):
    id = serializers.IntegerField()
    name = serializers.CharField()
    url = serializers.CharField()
    project = serializers.CharField(source="project.name", allow_null=True, help_text="Null: every project.")
    events = serializers.ListField(child=serializers.ChoiceField(JOB_EVENTS))
    enabled = serializers.BooleanField()
    secretMadeAt = serializers.DateTimeField(source="secret_made_at")


class WebhookList(ResponseSerializer):
    results = WebhookSummary(many=True)


class WebhookWithSecret(WebhookSummary):
    secret = serializers.CharField(help_text="Verifies the signatures. It is not shown again.")


class AdministratorsView(APIView):
    permission_classes = [IsAdministrator]


class WebhookListView(AdministratorsView):
    @extend_schema(operation_id="webhooks_list", responses=WebhookList)
    def get(self, request: Request) -> Response:
        """For administrators: every webhook."""
        return Response(WebhookList({"results": Webhook.objects.select_related("project")}).data)

    @idempotent
    @extend_schema(request=WebhookBody, responses={201: WebhookWithSecret})
    def post(self, request: Request) -> Response:
        """For administrators: add a webhook."""
        body = WebhookBody(data=request.data)
        body.is_valid(raise_exception=True)
        webhook = Webhook(**body.validated_data)
        secret = webhook_save(webhook=webhook)
        return Response({**WebhookSummary(webhook).data, "secret": secret}, status=201)


class WebhookDetailView(AdministratorsView, ConditionalView):
    def find(self, request: Request, id: int) -> Webhook:
        return get_object_or_404(Webhook, pk=id)

    @extend_schema(responses=WebhookSummary)
    def get(self, request: Request, id: int) -> Response:
        """For administrators: one webhook."""
        return Response(WebhookSummary(self.row).data)

    @extend_schema(request=WebhookBody, responses=WebhookSummary)
    def patch(self, request: Request, id: int) -> Response:
        """For administrators: change a webhook. Pending messages go to its new address."""
        webhook, body = self.row, WebhookBody(data=request.data, partial=True)
        body.is_valid(raise_exception=True)
        for name, value in body.validated_data.items():
            setattr(webhook, name, value)
        webhook_save(webhook=webhook)
        return Response(WebhookSummary(webhook).data)

    @extend_schema(responses={204: None})
    def delete(self, request: Request, id: int) -> Response:
        """For administrators: delete a webhook and its deliveries."""
        webhook_delete(webhook=self.row)
        return Response(status=204)


class WebhookSecretView(AdministratorsView):
    @idempotent
    @extend_schema(request=None, responses=WebhookWithSecret)
    def post(self, request: Request, id: int) -> Response:
        """For administrators: make a new secret. The one before it signs too for 24 hours."""
        webhook = get_object_or_404(Webhook, pk=id)
        secret = webhook_renew_secret(webhook=webhook)
        return Response({**WebhookSummary(webhook).data, "secret": secret})


class WebhookTestView(AdministratorsView):
    @idempotent
    @extend_schema(request=None, responses=NoticeDelivery)
    def post(self, request: Request, id: int) -> Response:
        """For administrators: send a test now. The reply says how it went."""
        [delivery] = webhooks_test(webhooks=[get_object_or_404(Webhook, pk=id)])
        return Response(NoticeDelivery(delivery).data)
