from celery.signals import worker_init
from django.apps import AppConfig


class BerthConfig(AppConfig):
    name = "berth"

    def ready(self) -> None:
        from berth.celery import app
        from berth.server.supervisor import require_shared_state
        from core.tasks import wake_requested
        from runner import celery_tasks, wakeups

        worker_init.connect(require_shared_state)
        celery_tasks.configure(app)
        wake_requested.connect(wakeups.deliver_wakeup)
