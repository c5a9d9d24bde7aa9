from django.urls import path

from jobs.cluster_map import api

urlpatterns = [
    path("cluster-map", api.OverviewView.as_view()),
    path("cluster-map/site", api.SiteView.as_view()),
    path("cluster-map/<str:cluster>/types", api.TypeListView.as_view()),
    path("cluster-map/<str:cluster>/types/<str:type>/groups", api.GroupListView.as_view()),
    path("cluster-map/<str:cluster>/types/<str:type>/nodes", api.NodeListView.as_view()),
    path("cluster-map/<str:cluster>/nodes/<str:node>", api.NodeDetailView.as_view()),
]
