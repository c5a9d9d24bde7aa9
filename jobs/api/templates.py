from typing import Any

from django.shortcuts import get_object_or_404
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.authentication import caller
from core.api.serializers import RequestSerializer, ResponseSerializer, list_serializer
from core.api.views import APIView, ConditionalView
from core.idempotency.decorators import idempotent
from jobs.actions.templates import template_delete, template_save
from jobs.models import JobTemplate
from jobs.spec import JobSpec
from jobs.spec.serializers import ForecastBody, build_template_body
from jobs.validators import validate_printable


class TemplateNaming(RequestSerializer):
    name = serializers.CharField(max_length=100, validators=[validate_printable])
    shared = serializers.BooleanField(default=False, help_text="With the members of the job's project.")
    replace = serializers.BooleanField(default=False, help_text="Without it, a name that is taken gets 409.")


class TemplateBody(TemplateNaming):
    job = ForecastBody()


@extend_schema_field(ForecastBody)
class StoredJob(serializers.JSONField):
    pass


class Template(ResponseSerializer):
    id = serializers.IntegerField()
    name = serializers.CharField()
    shared = serializers.BooleanField()
    user = serializers.CharField(source="user.username", allow_null=True, help_text="Who saved it.")
    updatedAt = serializers.DateTimeField()
    job = StoredJob(help_text="With a name, an image and a command, a body for `POST /jobs`.")
    leftOut = serializers.ListField(
        source="job", child=serializers.CharField(), help_text="Its author's private variables, which `job` lacks."
    )

    def to_representation(self, template: JobTemplate) -> dict[str, Any]:
        copy = template.copy_for(self.context["reader"])
        return {**super().to_representation(template), "job": copy.body, "leftOut": copy.left_out}


class TemplateListView(APIView):
    @extend_schema(operation_id="templates_list", responses=list_serializer("TemplateList", Template))
    def get(self, request: Request) -> Response:
        """The caller's own templates, and those shared in their projects."""
        return self.respond({"results": JobTemplate.objects.visible_to(caller(request))}, reader=caller(request))

    @idempotent
    @extend_schema(request=TemplateBody, responses={201: Template})
    def post(self, request: Request) -> Response:
        """Save a template."""
        fields = self.validated_body()
        fields["job"] = build_template_body(JobSpec(**fields["job"]))
        return self.respond(template_save(user=caller(request), **fields), reader=caller(request))


class TemplateDetailView(ConditionalView):
    def find(self, request: Request, id: int) -> JobTemplate:
        return get_object_or_404(JobTemplate.objects.visible_to(caller(request)), pk=id)

    @extend_schema(responses=Template)
    def get(self, request: Request, id: int) -> Response:
        """One template."""
        return self.respond(self.row, reader=caller(request))

    @extend_schema(responses={204: None})
    def delete(self, request: Request, id: int) -> Response:
        """Delete a template, as its author or a manager of its project."""
        template_delete(template=self.row, by=caller(request))
        return Response(status=204)
