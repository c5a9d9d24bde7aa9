"""The route that tells a member what a project's jobs may use."""

from django.shortcuts import get_object_or_404
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.authentication import caller
from accounts.selectors import user_memberships
from core.api.serializers import ResponseSerializer
from core.api.views import APIView
from jobs import models
from jobs.policy import MemberOptions, load_member_options
from jobs.spec.field_types import OptionalText


class Volume(ResponseSerializer):
    name = serializers.CharField()
    kind = serializers.ChoiceField(models.VolumeKind.choices)
    mountPath = serializers.CharField()
    readOnly = serializers.BooleanField()
    perUser = serializers.BooleanField()
    clusters = serializers.SerializerMethodField(help_text="The project's clusters that have this volume.")

    def get_clusters(self, volume: models.Volume) -> list[str]:
        options: MemberOptions = self.context["options"]
        return [cluster.name for cluster in options.clusters_with(volume)]


class Image(ResponseSerializer):
    reference = serializers.CharField(help_text="Ending in *, it covers every image that begins so.")
    description = serializers.CharField(allow_blank=True)
    deviceTypes = serializers.ListField(child=serializers.CharField(), help_text="Empty: all.")


class Application(ResponseSerializer):
    name = serializers.CharField()
    title = serializers.CharField()
    image = OptionalText(required=True, help_text="Null: the job must name one.")
    port = serializers.IntegerField(allow_null=True)


class JobOptions(ResponseSerializer):
    clusters = serializers.ListField(
        child=serializers.CharField(), help_text="The primary cluster, then the overflow clusters."
    )
    volumes = Volume(many=True)
    images = Image(many=True)
    applications = Application(many=True)
    catalogueOnly = serializers.BooleanField(source="policy.catalogue_only")
    tolerations = serializers.ListField(source="policy.tolerations", child=serializers.CharField())
    defaultTimeLimitSeconds = serializers.IntegerField(source="policy.default_time_limit_seconds", allow_null=True)
    maxTimeLimitSeconds = serializers.IntegerField(source="policy.max_time_limit_seconds", allow_null=True)
    graceSeconds = serializers.IntegerField(source="policy.grace_seconds")
    maxPriority = serializers.IntegerField(source="policy.max_priority", allow_null=True, help_text="For members.")
    allowPreemptible = serializers.BooleanField(source="policy.allow_preemptible")
    runAsUser = serializers.IntegerField(allow_null=True, help_text="Null: a job may choose.")
    runAsGroup = serializers.IntegerField(allow_null=True, help_text="Null: a job may choose.")


class JobOptionsView(APIView):
    @extend_schema(responses=JobOptions)
    def get(self, request: Request, project: str) -> Response:
        """The volumes, images, applications, tolerations and time limits open to the caller's jobs in this project."""
        membership = get_object_or_404(user_memberships(caller(request)), project__name=project)
        options = load_member_options(membership)
        return self.respond(options, options=options)
