from django.urls import path

from notices.api import deliveries, preferences, webhooks

urlpatterns = [
    path("notices", preferences.NoticeSettingsView.as_view()),
    path("webhooks", webhooks.WebhookListView.as_view()),
    path("webhooks/<int:id>", webhooks.WebhookDetailView.as_view()),
    path("webhooks/<int:id>/secret", webhooks.WebhookSecretView.as_view()),
    path("webhooks/<int:id>/test", webhooks.WebhookTestView.as_view()),
    path("deliveries", deliveries.DeliveryListView.as_view()),
    path("deliveries/<int:id>/retry", deliveries.DeliveryRetryView.as_view()),
]
