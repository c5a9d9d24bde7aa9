"""The tables of interactive work: applications, sessions' activity, and what users have open in jobs."""

from typing import Any

from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from core.cache_versions import Topic, VersionedModel
from jobs.models.attempts import Attempt
from jobs.models.choices import BuiltIn
from jobs.models.fields import MAX_PORT
from jobs.models.jobs import Job
from jobs.validators import validate_image
from resources.validators import validate_dns_label


class Application(VersionedModel):
    """A program that users start as a session. A row with a built-in one's name replaces the parts that it fills in."""

    cache_topic = Topic.SITE

    name = models.CharField(_("name"), max_length=63, unique=True, validators=[validate_dns_label])
    title = models.CharField(_("title"), max_length=40, blank=True)
    image = models.CharField(
        _("image"), max_length=512, blank=True, validators=[validate_image], help_text=_("Unless the user names one.")
    )
    command = models.TextField(
        _("command"),
        max_length=10_000,
        blank=True,
        help_text=_("Shell text. Have it listen on 127.0.0.1 and $BERTH_PORT, where no other pod can reach it."),
    )
    port = models.PositiveIntegerField(
        _("port"), null=True, blank=True, validators=[MinValueValidator(1), MaxValueValidator(MAX_PORT)]
    )

    class Meta:
        ordering = ["name"]
        verbose_name = _("application")
        verbose_name_plural = _("applications")

    def __str__(self) -> str:
        return self.name

    def clean(self) -> None:
        self.command = self.command.replace("\r\n", "\n")
        if self.name == BuiltIn.SHELL and self.port:
            raise ValidationError({"port": _("A shell has no port.")})
        missing = [name for name in ("command", "port") if not getattr(self, name)]
        if missing and self.name not in BuiltIn.values:
            raise ValidationError(dict.fromkeys(missing, _("An application of your own needs a command and a port.")))


class Session(models.Model):
    """The activity of a running attempt whose job has an application. The row goes when the attempt has ended."""

    attempt = models.OneToOneField(Attempt, models.CASCADE, primary_key=True, related_name="+")
    active_at = models.DateTimeField(default=timezone.now)  # The last connection, kernel activity or load.
    port_used_at = models.DateTimeField(null=True)
    warned_at = models.DateTimeField(null=True)  # Later activity makes the warning void.
    warned_of_deadline = models.DateTimeField(null=True)  # The end of the time limit that the owner was told of.
    probed_at = models.DateTimeField(null=True)
    cpu_seconds = models.FloatField(null=True)  # What its processes had used by `probed_at`.
    # For TensorBoard: how many bytes of each event file it has, and the ended jobs of which it has them all.
    copied_bytes = models.JSONField[Any, dict[str, int]](default=dict)
    copied_jobs = models.JSONField[Any, list[int] | None](null=True)  # Null until the first copy is done.

    def __str__(self) -> str:
        return str(self.pk)

    @property
    def is_warned(self) -> bool:
        return self.warned_at is not None and self.warned_at > self.active_at


class OpenProcess(models.Model):
    """A process that a client runs in a worker. If its web process stops renewing the row, the process is ended."""

    attempt = models.ForeignKey(Attempt, models.CASCADE, related_name="+")
    pod = models.CharField(max_length=253)
    pid = models.PositiveBigIntegerField()
    start_ticks = models.PositiveBigIntegerField()  # This tells the process from a later one with the same id.
    spares_background = models.BooleanField()  # See scripts/hang_up.sh.
    renewed_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return f"{self.pod}/{self.pid}"


class LinkTicket(models.Model):
    """Lets one browser into one link, once. Only the ticket's digest is stored."""

    digest = models.CharField(max_length=64, primary_key=True)
    job = models.ForeignKey(Job, models.CASCADE, related_name="+")
    worker = models.PositiveIntegerField()
    port = models.PositiveIntegerField()
    login = models.JSONField()  # The fields of an `accounts.logins.Login`.
    expires_at = models.DateTimeField()

    def __str__(self) -> str:
        return f"{self.job_id}:{self.port}"
