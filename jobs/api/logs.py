from django.http import StreamingHttpResponse
from django.utils.http import content_disposition_header
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.authentication import caller
from core.api.downloads import DownloadView
from core.api.serializers import ResponseSerializer
from core.api.views import APIView
from jobs.api.serializers import AttemptQuery
from jobs.api.views import visible_job
from jobs.logs.reading import log_download, log_page

_MAX_OFFSET = 2**62


class LogChoice(AttemptQuery):
    worker = serializers.IntegerField(min_value=0, required=False, help_text="Omitted: the one that failed, else 0.")


class LogQuery(LogChoice):
    offset = serializers.IntegerField(
        min_value=0, max_value=_MAX_OFFSET, required=False, help_text="The last nextOffset."
    )
    tail = serializers.IntegerField(
        min_value=0,
        max_value=_MAX_OFFSET,
        required=False,
        help_text="Without an offset, start this many bytes before the end.",
    )


class LogPage(ResponseSerializer):
    attempt = serializers.IntegerField(allow_null=True)
    worker = serializers.IntegerField()
    text = serializers.CharField(allow_blank=True)
    offset = serializers.IntegerField()
    nextOffset = serializers.IntegerField()
    size = serializers.IntegerField(help_text="The offset of the log's end so far.")
    complete = serializers.BooleanField(help_text="Nothing will ever follow nextOffset.")


class JobLogView(APIView):
    @extend_schema(parameters=[LogQuery], responses=LogPage)
    def get(self, request: Request, id: int) -> Response:
        """A page of one worker's log. To follow it, ask again from `nextOffset` until `complete`. 410 once expired."""
        job = visible_job(request, id)
        return self.respond(log_page(job=job, reader=caller(request), **self.validated_query()))


class JobLogDownloadView(DownloadView):
    @extend_schema(parameters=[LogChoice], responses={(200, "text/plain"): OpenApiTypes.BINARY})
    def get(self, request: Request, id: int) -> StreamingHttpResponse:
        """One worker's log so far as a file, with the bytes as they were written but for secrets. 410 once expired."""
        job = visible_job(request, id)
        download = log_download(job=job, reader=caller(request), **self.validated_query())
        headers = {
            "Content-Disposition": content_disposition_header(True, download.filename),
            "X-Content-Type-Options": "nosniff",
        }
        return StreamingHttpResponse(download.blocks, content_type="text/plain; charset=utf-8", headers=headers)
