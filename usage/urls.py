from django.urls import path

from usage import queries
from usage.api import replies, reports, servers

_REPORTS = (
    ("hours", reports.HoursView, queries.HoursQuery, replies.UsageHoursRow),
    ("trends", reports.TrendsView, queries.PeriodQuery, replies.UsageTrendRow),
    ("idle-jobs", reports.IdleJobsView, queries.OwnerQuery, replies.IdleJobRow),
    ("idle-nodes", reports.IdleNodesView, queries.IdleNodesQuery, replies.IdleNodeRow),
)

urlpatterns = [
    *(path(f"usage/{name}", view.as_view()) for name, view, _query, _row in _REPORTS),
    *(
        path(f"usage/{name}.csv", reports.as_csv(view, name, query, row).as_view(), name=f"usage-{name}-csv")
        for name, view, query, row in _REPORTS
    ),
    path("usage/prometheus", servers.PrometheusListView.as_view()),
    path("usage/prometheus/<str:cluster>", servers.PrometheusDetailView.as_view()),
    path("jobs/<int:id>/device-use", reports.JobDeviceUseView.as_view()),
]
