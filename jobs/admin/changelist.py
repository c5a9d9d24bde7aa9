"""The admin's list of jobs, which counts them only a few pages ahead."""

from django.http import HttpRequest
from unfold.views import ChangeList

from accounts.authentication import caller
from accounts.models import Project
from jobs.lists.filters import JobListing
from jobs.models import Job

_PAGES_AHEAD = 10
_LAST_PAGE = 200
_STATE, _PROJECT = "state__exact", "project__id__exact"


class _MoreThan(int):
    def __str__(self) -> str:
        return f"{int(self)}+"


class JobChangeList(ChangeList):  # type: ignore[misc]  # Unfold ships no types.
    page_num: int

    def get_results(self, request: HttpRequest) -> None:
        most = min(max(self.page_num, 1) + _PAGES_AHEAD, _LAST_PAGE) * self.list_per_page
        ids = self._first_ids(request, most + 1)
        self.paginator = self.model_admin.get_paginator(request, ids[:most], self.list_per_page)
        shown = Job.objects.filter(pk__in=self.paginator.get_page(self.page_num).object_list)
        self.result_list = shown.select_related(*self.list_select_related).order_by(*self.queryset.query.order_by)
        self.result_count = _MoreThan(most) if len(ids) > most else len(ids)
        self.full_result_count, self.show_full_result_count = None, False
        self.show_admin_actions, self.can_show_all, self.multi_page = True, False, len(ids) > self.list_per_page
        self.page_num = min(max(self.page_num, 1), self.paginator.num_pages)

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
        return JobListing(caller(request), project=project.name if project else "", states=[asked.get(_STATE, "")]).ids(
            count
        )
