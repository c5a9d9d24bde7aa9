from django.urls import path

from jobs.api import views

urlpatterns = [
    path("choices", views.ChoicesView.as_view()),
    path("forecast", views.ForecastView.as_view()),
    path("jobs", views.JobListView.as_view()),
    path("jobs/<int:id>", views.JobDetailView.as_view()),
    path("jobs/<int:id>/cancel", views.JobCancelView.as_view()),
    path("jobs/<int:id>/logs", views.JobLogView.as_view()),
]
