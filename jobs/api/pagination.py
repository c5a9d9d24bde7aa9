"""The API's job list, by the page."""

from rest_framework.pagination import Cursor
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.authentication import caller
from core.api.pagination import IdCursor
from jobs.api.replies import JobSummary
from jobs.lists.finding import Listing
from jobs.models import Job


class JobPages(IdCursor):
    """DRF's cursor, holding a job's id in every order. DRF's own paging would count its way through a tie."""

    def reply(self, request: Request, listing: Listing) -> Response:
        self.base_url = request.build_absolute_uri()
        size = self.get_page_size(request) or self.page_size
        page = listing.page(size, **self._start(request))
        links = {
            "next": self._link(page.jobs[-1], reverse=False) if page.jobs and page.has_next else None,
            "previous": self._link(page.jobs[0], reverse=True) if page.jobs and page.has_previous else None,
        }
        return Response({**links, "results": JobSummary.of_each(page.jobs, reader=caller(request))})

    def _start(self, request: Request) -> dict[str, int]:
        cursor = self.decode_cursor(request)
        if cursor is None or cursor.position is None:
            return {}
        return {"before" if cursor.reverse else "after": int(cursor.position)}

    def _link(self, job: Job, *, reverse: bool) -> str:
        return self.encode_cursor(Cursor(offset=0, reverse=reverse, position=job.pk))
