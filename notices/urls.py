from django.urls import path

from notices import api

urlpatterns = [
    path("notices", api.NoticeSettingsView.as_view()),
    path("webhooks", api.WebhookListView.as_view()),
    path("webhooks/<int:id>", api.WebhookDetailView.as_view()),
    path("webhooks/<int:id>/secret", api.WebhookSecretView.as_view()),
    path("webhooks/<int:id>/test", api.WebhookTestView.as_view()),
    path("deliveries", api.DeliveryListView.as_view()),
    path("deliveries/<int:id>/retry", api.DeliveryRetryView.as_view()),
]
