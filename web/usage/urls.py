from django.urls import path

from web.usage import views

urlpatterns = [path("usage", views.usage, name="usage")]
