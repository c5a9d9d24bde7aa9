"""The admin's list of jobs, which counts them only a few pages ahead."""

from django.http import HttpRequest
from unfold.views import ChangeList

from accounts.authentication import caller
from accounts.models import Project
from jobs.listing import Listing
from jobs.models import Job

_PAGES_AHEAD = 10
_LAST_PAGE = 200
_STATE, _PROJECT = "state__exact", "project__id__exact"


class _MoreThan(int):
    def __str__(self) -> str:
        return f"{int(self)}+"


class JobChangeList(ChangeList):  # type: ignore[misc]  # Unfold ships no types.
    def get_results(self, request: HttpRequest) -> None:
        most = min(max(self.page_num, 1) + _PAGES_AHEAD, _LAST_PAGE) * self.list_per_page
        ids, everything = self._first_ids(request, most + 1), self.queryset  # type: ignore[has-type]
        first = Job.objects.filter(pk__in=ids[:most]).select_related(*self.list_select_related)
        self.queryset = first.order_by(*everything.query.order_by)
        super().get_results(request)
        self.queryset = everything  # For an action on all that match.
        if len(ids) > most:
            self.result_count = _MoreThan(most)

    def _first_ids(self, request: HttpRequest, count: int) -> list[int]:
        asked = {name: value for name, value in self.params.items() if value}
        if (
            not asked
            or not asked.keys() <= {_STATE, _PROJECT}
            or any(len(each) > 1 for each in self.filter_params.values())
        ):
            return list(self.queryset.values_list("pk", flat=True)[:count])
        project = Project.objects.filter(pk=asked[_PROJECT]).first() if _PROJECT in asked else None
        if _PROJECT in asked and project is None:
            return []
        return Listing(caller(request), project=project.name if project else "", state=asked.get(_STATE, "")).ids(count)
