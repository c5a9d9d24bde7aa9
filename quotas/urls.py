from django.urls import path

from quotas.raises_api import RaiseDetailView, RaiseListView

urlpatterns = [
    path("projects/<str:project>/raises", RaiseListView.as_view()),
    path("projects/<str:project>/raises/<int:id>", RaiseDetailView.as_view()),
]
