from django.db import models
from django.utils.translation import gettext_lazy as _
from django.utils.translation import pgettext_lazy


class Event(models.TextChoices):
    STARTED = "job.started", _("A job starts after waiting")
    SUCCEEDED = "job.succeeded", _("A job succeeds")
    FAILED = "job.failed", _("A job fails")
    CANCELLED = "job.cancelled", _("A job is cancelled")
    TEST = "webhook.test", _("Test")


JOB_EVENTS = [(event.value, event.label) for event in Event if event != Event.TEST]


class DeliveryState(models.TextChoices):
    PENDING = "pending", pgettext_lazy("delivery", "Pending")
    SENT = "sent", pgettext_lazy("delivery", "Sent")
    FAILED = "failed", pgettext_lazy("delivery", "Failed")


class Fault(models.TextChoices):
    """Why a try failed."""

    UNREACHABLE = "unreachable", _("No connection")
    TIMEOUT = "timeout", _("No answer in time")
    REFUSED = "refused", _("Not accepted")
    REDIRECTED = "redirected", _("Redirected, which Berth does not follow")
    GONE = "gone", _("The receiver is gone, so the webhook was disabled")
    DISABLED = "disabled", _("The webhook is disabled")
    SECRET_UNREADABLE = "secret_unreadable", _("The secret cannot be decrypted, so make a new one")
    EMAIL_OFF = "email_off", _("Email is not set up")
    NO_ADDRESS = "no_address", _("The user is inactive or has no address")
    INTERNAL = "internal", _("An error in Berth, which has been logged")
