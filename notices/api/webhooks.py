from django.shortcuts import get_object_or_404
from django.utils.translation import gettext as _
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.models import Project
from core.api.serializers import RequestSerializer, ResponseSerializer
from core.api.views import APIView, ConditionalView, IsAdministrator
from core.idempotency.decorators import idempotent
from notices.api.deliveries import NoticeDelivery
from notices.codes import JOB_EVENTS
from notices.models import Webhook
from notices.validators import validate_address, validate_events
from notices.webhooks import webhook_delete, webhook_renew_secret, webhook_save, webhooks_test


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
