from django.apps import AppConfig
from django.utils.translation import gettext_lazy as _

from berth.audit.tracked import TRACKED, tracked_models


class AuditConfig(AppConfig):
    name = "berth.audit"
    verbose_name = _("Audit trail")

    def ready(self) -> None:
        from auditlog.registry import auditlog

        for label, model in tracked_models().items():
            left_out = {"id", *TRACKED[label]}
            auditlog.register(
                model,
                include_fields=[field.name for field in model._meta.concrete_fields if field.name not in left_out],
                m2m_fields={field.name for field in model._meta.many_to_many} - left_out,
            )
