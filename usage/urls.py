from django.urls import path

from usage import parameters
from usage.api import prometheus, replies, reports

_REPORTS = (
    ("hours", reports.HoursView, parameters.HoursQuery, replies.UsageHoursRow),
    ("trends", reports.TrendsView, parameters.PeriodQuery, replies.UsageTrendRow),
    ("idle-jobs", reports.IdleJobsView, parameters.OwnerQuery, replies.IdleJobRow),
    ("idle-nodes", reports.IdleNodesView, parameters.IdleNodesQuery, replies.IdleNodeRow),
)

urlpatterns = [
    *(path(f"usage/{name}", view.as_view()) for name, view, _query, _row in _REPORTS),
    *(
        path(f"usage/{name}.csv", reports.as_csv(view, name, query, row).as_view(), name=f"usage-{name}-csv")
        for name, view, query, row in _REPORTS
    ),
    path("usage/prometheus", prometheus.PrometheusListView.as_view()),
    path("usage/prometheus/<str:cluster>", prometheus.PrometheusDetailView.as_view()),
    path("jobs/<int:id>/device-use", reports.JobDeviceUseView.as_view()),
]
