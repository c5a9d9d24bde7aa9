from django.conf import settings
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.authentication import caller
from accounts.models import User
from core.api.serializers import RequestSerializer, ResponseSerializer
from core.api.views import ConditionalView
from notices.codes import JOB_EVENTS
from notices.models import Preferences
from notices.preferences import preferences_of, preferences_set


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
        return NoticeSettings(preferences_of(self.row)).data

    @extend_schema(responses=NoticeSettings)
    def get(self, request: Request) -> Response:
        """Which emails the caller gets about their jobs."""
        return Response(NoticeSettings(preferences_of(caller(request))).data)

    @extend_schema(request=NoticeSettingsBody, responses=NoticeSettings)
    def patch(self, request: Request) -> Response:
        """Change the caller's address, events or language."""
        body = NoticeSettingsBody(data=request.data)
        body.is_valid(raise_exception=True)
        return Response(NoticeSettings(preferences_set(user=caller(request), **body.validated_data)).data)
