from django.urls import path

from reservations import api

urlpatterns = [
    path("reservations", api.ReservationListView.as_view()),
    path("reservations/<int:id>", api.ReservationDetailView.as_view()),
]
