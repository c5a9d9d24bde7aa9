from django.apps import AppConfig
from django.utils.translation import gettext_lazy as _

from core.audit.tracked import TRACKED, tracked_fields, tracked_models


class AuditConfig(AppConfig):
    name = "core.audit"
    verbose_name = _("Audit trail")

    def ready(self) -> None:
        from auditlog.registry import auditlog

        for label, model in tracked_models().items():
            auditlog.register(
                model,
                include_fields=[field.name for field in tracked_fields(model)],
                m2m_fields={field.name for field in model._meta.many_to_many} - set(TRACKED[label]),
            )
