"""The emails, as plain text in the active language."""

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
    """A job, or an array by its first job."""

    id: int
    name: str
    project: str
    link: str


def build_job_email(
    about: JobSummary, event: Event, *, facts: Mapping[str, object], sentences: Iterable[str] = ()
) -> Email:
    headlines = {
        Event.STARTED: _("Job %(id)s has started: %(name)s"),
        Event.SUCCEEDED: _("Job %(id)s has succeeded: %(name)s"),
        Event.FAILED: _("Job %(id)s has failed: %(name)s"),
        Event.CANCELLED: _("Job %(id)s was cancelled: %(name)s"),
    }
    return _build_email(about, headlines[event], facts, sentences)


def build_array_email(about: JobSummary, event: Event, *, facts: Mapping[str, object]) -> Email:
    headlines = {
        Event.STARTED: _("Array %(id)s has started: %(name)s"),
        Event.FAILED: _("Array %(id)s has ended with failures: %(name)s"),
    }
    return _build_email(about, headlines.get(event, _("Array %(id)s has ended: %(name)s")), facts, ())


def _build_email(about: JobSummary, headline: str, facts: Mapping[str, object], sentences: Iterable[str]) -> Email:
    name = " ".join("".join(each if each.isprintable() else " " for each in about.name).split())
    # Mail programs decode what lies between =? and ?=, line breaks included.
    short_name = Truncator(name.replace("=?", "= ?")).chars(80)[:160]
    rows = {_("Project"): about.project, **facts}
    settings_page = f"{settings.BERTH_URL}{reverse('notices')}"
    paragraphs = [
        headline % {"id": about.id, "name": name},
        "\n".join(sentences),
        "\n".join(_("%(label)s: %(value)s") % {"label": label, "value": value} for label, value in rows.items()),
        about.link,
        "-- \n" + _("Choose which emails you get: %(link)s") % {"link": settings_page},
    ]
    subject = "[Berth] " + headline % {"id": about.id, "name": short_name}
    return Email(subject, "\n\n".join(filter(None, paragraphs)) + "\n")
