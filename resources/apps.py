from django.apps import AppConfig
from django.db.backends.signals import connection_created
from django.utils.translation import gettext_lazy as _


class ResourcesConfig(AppConfig):
    name = "resources"
    verbose_name = _("Clusters and devices")

    def ready(self) -> None:
        from core.cache_versions import watch_writes  # It needs the models.

        connection_created.connect(watch_writes)
