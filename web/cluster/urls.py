from django.urls import path

from web.cluster import views

urlpatterns = [
    path("cluster", views.overview, name="cluster"),
    path("cluster/<str:cluster>/types/<str:name>", views.device_type, name="cluster-type"),
    path("cluster/<str:cluster>/nodes/<str:name>", views.node, name="cluster-node"),
]
