from django.contrib import admin
from django.urls import URLPattern, URLResolver, include, path, re_path
from drf_spectacular.views import SpectacularJSONAPIView

from accounts.api import MeView, SecretDetailView, SecretListView, TokenDetailView, TokenListView
from berth.api.problems import not_found
from quotas.api import MemberDetailView, MemberListView, QuotaListView
from quotas.selectors import open_device_types
from resources.api import InventoryView

api: list[URLPattern | URLResolver] = [
    path("me", MeView.as_view()),
    path("tokens", TokenListView.as_view()),
    path("tokens/<int:id>", TokenDetailView.as_view()),
    path("secrets", SecretListView.as_view()),
    path("secrets/<str:name>", SecretDetailView.as_view()),
    path("quotas", QuotaListView.as_view()),
    path("projects/<str:project>/members", MemberListView.as_view()),
    path("projects/<str:project>/members/<str:user>", MemberDetailView.as_view()),
    path("inventory", InventoryView.as_view(open_device_types=open_device_types)),
    path("", include("jobs.api.urls")),
    path("schema", SpectacularJSONAPIView.as_view()),
    re_path("", not_found),
]

urlpatterns = [
    path("api/v1/", include(api)),
    path("admin/", admin.site.urls),
    path("", include("web.urls")),
]
