from django.db import models
from django.utils.translation import gettext_lazy as _


class State(models.TextChoices):
    QUEUED = "queued", _("Queued")
    SCHEDULING = "scheduling", _("Scheduling")
    STARTING = "starting", _("Starting")
    RUNNING = "running", _("Running")
    STOPPING = "stopping", _("Stopping")
    SUCCEEDED = "succeeded", _("Succeeded")
    FAILED = "failed", _("Failed")
    CANCELLED = "cancelled", _("Cancelled")


ON_THE_WAY = (State.SCHEDULING, State.STARTING, State.RUNNING)  # In the order that a job passes them.
FINAL = (State.SUCCEEDED, State.FAILED, State.CANCELLED)
UNFINISHED = tuple(state for state in State if state not in FINAL)
