from celery.signals import worker_init
from django.apps import AppConfig


class BerthConfig(AppConfig):
    name = "berth"

    def ready(self) -> None:
        from resources.installation import require_shared_state  # It needs the models.

        worker_init.connect(require_shared_state)
