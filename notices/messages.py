"""Writes the emails, as plain text in the active language."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from django.conf import settings
from django.urls import reverse
from django.utils.text import Truncator
from django.utils.translation import gettext as _

from notices.models import Event


@dataclass(frozen=True)
class Email:
    subject: str
    body: str


@dataclass(frozen=True)
class JobSummary:
    """The job that an email is about. An array is represented by its first job."""

    id: int
    name: str
    project: str
    link: str


def build_job_email(
    job: JobSummary, event: Event, *, facts: Mapping[str, object], sentences: Iterable[str] = ()
) -> Email:
    headlines = {
        Event.STARTED: _("Job %(id)s has started: %(name)s"),
        Event.SUCCEEDED: _("Job %(id)s has succeeded: %(name)s"),
        Event.FAILED: _("Job %(id)s has failed: %(name)s"),
        Event.CANCELLED: _("Job %(id)s was cancelled: %(name)s"),
    }
    return _build_email(job, headlines[event], facts, sentences)


def build_array_email(job: JobSummary, event: Event, *, facts: Mapping[str, object]) -> Email:
    headlines = {
        Event.STARTED: _("Array %(id)s has started: %(name)s"),
        Event.FAILED: _("Array %(id)s has ended with failures: %(name)s"),
    }
    return _build_email(job, headlines.get(event, _("Array %(id)s has ended: %(name)s")), facts, ())


def _build_email(job: JobSummary, headline: str, facts: Mapping[str, object], sentences: Iterable[str]) -> Email:
    name = " ".join("".join(each if each.isprintable() else " " for each in job.name).split())
    # Mail programs would decode text between =? and ?=, and that could put a line break into the subject.
    short_name = Truncator(name.replace("=?", "= ?")).chars(80)[:160]
    rows = {_("Project"): job.project, **facts}
    settings_page = f"{settings.BERTH_URL}{reverse('notices')}"
    paragraphs = [
        headline % {"id": job.id, "name": name},
        "\n".join(sentences),
        "\n".join(_("%(label)s: %(value)s") % {"label": label, "value": value} for label, value in rows.items()),
        job.link,
        "-- \n" + _("Choose which emails you get: %(link)s") % {"link": settings_page},
    ]
    subject = "[Berth] " + headline % {"id": job.id, "name": short_name}
    return Email(subject, "\n\n".join(filter(None, paragraphs)) + "\n")
