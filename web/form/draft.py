"""The form's values as text, and their validation by the API's own serializers."""

import secrets
from collections.abc import Iterable
from typing import Any

from django.core.exceptions import ValidationError
from django.http import QueryDict
from django.utils.translation import gettext as _
from rest_framework import serializers

from core.api.problems import field_errors
from core.api.serializers import RequestSerializer, cached_serializer
from jobs.models import Job
from jobs.spec import JobSpec
from jobs.spec.serializers import CorrectionBody, ForecastBody, JobBody, copy_job_body
from planning.request import JobKind
from web.form.fields import FIELDS, Field
from web.form.notation import parse_names, show_names

PICKED = ("project", "deviceType", "kind", "devicesPerNode", "nodes")
_MAX_TEXT_LENGTH = 500_000  # No field holds that much, so longer text is refused before it is parsed.
_OF_A_COMMAND = (
    *("name", "command", "batch.", "array", "sweep", "retries", "requeue", "totalTime", "signal"),
    *("dependencies", "resumeFrom"),
)
CORRECTABLE = tuple(field for name, field in FIELDS.items() if name in CorrectionBody.Meta.fields)


class Draft:
    """A job as typed so far. An absent `volumes` means all of the project's, and an empty one means none."""

    def __init__(self, values: dict[str, str]) -> None:
        self.values = values
        self.errors: dict[str, list[str]] = {}
        self.key = self.get("key") or secrets.token_urlsafe(16)

    @classmethod
    def from_job(cls, job: Job | None) -> "Draft":
        """Starts from one of the user's own jobs, since the next job is often an earlier one with a small change."""
        return cls({}) if job is None else cls.from_body(copy_job_body(job, by=job.user).body)

    @classmethod
    def from_body(cls, body: dict[str, Any]) -> "Draft":
        values = {name: str(body[name]) for name in PICKED}
        values |= _shown_values(body)
        values["shown"] = size_key(body["project"], body["deviceType"], body["kind"], body["devicesPerNode"])
        values["volumesNamed"] = "" if body["volumes"] is None else "1"
        return cls(values)

    def with_imported(self, job: dict[str, Any], *, keeping: Iterable[str]) -> "Draft":
        """Returns a draft of the imported `job`. A field that it lacks keeps its value if `keeping` names it."""
        values = {name: self.values[name] for name in keeping if name in self.values}
        size = {"nodes": job.get("nodes", 1)}
        size["kind"] = JobKind.DISTRIBUTED if size["nodes"] > 1 else JobKind.REGULAR
        values |= {name: str(value) for name, value in (size | job).items() if name in PICKED}
        draft = Draft(values | _shown_values(job))
        if "volumes" in job:
            draft.values["volumesNamed"] = "1"
        elif draft.get("project") != self.get("project"):
            draft.forget_volumes()
        return draft

    def as_session(self, application: str) -> "Draft":
        """Returns a copy that runs this application, without what belongs to the typed command."""
        values = {name: text for name, text in self.values.items() if not name.startswith(_OF_A_COMMAND)}
        return Draft(values | {"application": application, "key": self.key})

    def set_notes(self, name: str, notes: Iterable[object]) -> None:
        """Puts each note on one line of a hidden field, so that the notes outlast a failed submit."""
        self.values[name] = "\n".join(" ".join(str(note).splitlines()) for note in notes)

    def drop(self, names: Iterable[str]) -> list[str]:
        """Empties the named fields, and returns the labels of the fields that had a value."""
        return [str(FIELDS[name].label) for name in names if self.values.pop(name, "").strip()]

    def drop_secrets(self, names: Iterable[str]) -> list[str]:
        """Deselects the named secrets, and returns the names that had been selected."""
        unwanted, dropped = set(names), set()
        for field in ("secrets", "gitSecret"):
            selected = parse_names(self.get(field))
            self.values[field] = show_names(name for name in selected if name not in unwanted)
            dropped |= unwanted.intersection(selected)
        return sorted(dropped)

    def forget_volumes(self) -> None:
        """Drops the choice of volumes, which was made in another project."""
        self.values.pop("volumes", None)
        self.values.pop("volumesNamed", None)

    @classmethod
    def from_post(cls, form: QueryDict) -> "Draft":
        values = {name: str(value) for name, value in form.dict().items()}
        ticks = [name for name, field in FIELDS.items() if field.control == "checkboxes"]
        values |= {name: show_names(form.getlist(name)) for name in ticks}
        all_ticked = set(form.getlist("volumes")) == set(parse_names(form.get("volumesOffered", "")))
        if form.get("volumesOf") != form.get("project"):  # The boxes were another project's.
            values["volumesNamed"] = ""
            del values["volumes"]
        elif all_ticked and not form.get("volumesNamed"):
            del values["volumes"]
        return cls(values)

    def get(self, name: str) -> str:
        return self.values.get(name, "")

    def count(self, name: str, default: int) -> int:
        text = self.picked()[name]
        return int(text) if text.isdecimal() and len(text) < 10 else default

    def picked(self) -> dict[str, str]:
        nodes = self.get("typedNodes").strip() or self.get("nodes") or "1"
        return {name: self.get(name) for name in PICKED} | {"nodes": nodes}

    def lacks_node_count(self) -> bool:
        """Returns whether a distributed job was posted before the page had shown any number of nodes."""
        return self.get("kind") == JobKind.DISTRIBUTED and not (self.get("nodes") or self.get("typedNodes").strip())

    def uses(self, field: Field) -> bool:
        return field.framework in ("", self.get("framework"))

    def add_error(self, field: str, message: str) -> None:
        name = next((name for name in FIELDS if f"{field}.".startswith(f"{name}.")), field.partition(".")[0])
        inner = field.removeprefix(name).removeprefix(".")
        if inner.isdecimal() and name in FIELDS and FIELDS[name].parse is parse_names:
            inner = parse_names(self.get(name))[int(inner)][:80]  # The item says more than its position.
        message = f"{inner}: {message}" if inner else message
        if message not in self.errors.setdefault(name, []):
            self.errors[name].append(message)

    def job_spec(self, body_class: type[JobBody] = JobBody) -> JobSpec | None:
        """Returns None, and fills in `errors`, if anything is wrong."""
        checked = self._check(body_class, self.picked(), self._filled())
        return None if checked is None else JobSpec(**checked)

    def problems(self) -> list[tuple[Field | None, str]]:
        return [(FIELDS.get(name), message) for name, messages in self.errors.items() for message in messages]

    def correction(self) -> dict[str, Any] | None:
        """Returns the correctable fields. Returns None, and fills in `errors`, if anything is wrong."""
        return self._check(CorrectionBody, {}, CORRECTABLE)

    def forecast_spec(self, picked: dict[str, Any]) -> JobSpec | None:
        """Builds a spec from the valid fields only, so that a half-typed image name does not hide the verdict.

        An invalid field is added to `errors` only if it shapes the forecast. Returns None if `picked` is invalid.
        """
        trial = Draft(self.values)
        trial.errors = {name: list(messages) for name, messages in self.errors.items()}
        while True:
            invalid = set(trial.errors)
            valid = [field for field in self._filled() if not invalid & {field.name, field.needs}]
            checked = trial._check(ForecastBody, picked, valid)
            if checked is not None or invalid == set(trial.errors):
                break
        self.errors |= {name: messages for name, messages in trial.errors.items() if shapes_forecast(name)}
        return None if checked is None else JobSpec(**checked)

    def _filled(self) -> list[Field]:
        return [
            field
            for name, field in FIELDS.items()
            if self.uses(field) and (self.get(name).strip() or (field.control == "checkboxes" and name in self.values))
        ]

    def _check(
        self, body_class: type[RequestSerializer], picked: dict[str, Any], fields: Iterable[Field]
    ) -> dict[str, Any] | None:
        data, errors = dict(picked), []
        for field in fields:
            try:
                if len(self.get(field.name)) > _MAX_TEXT_LENGTH:
                    raise ValidationError(_("This is too long."))
                field.set_value(data, field.parse(self.get(field.name)))
            except ValidationError as error:
                errors += [(field.name, message) for message in error.messages]
        try:
            validated = cached_serializer(body_class).run_validation(data)
        except serializers.ValidationError as error:
            errors += [(each["field"], each["message"]) for each in field_errors(error.detail)]
        for name, message in errors:
            self.add_error(name, message)
        return None if errors else dict(validated)


def shapes_forecast(name: str) -> bool:
    return name == "nodes" or (name in FIELDS and FIELDS[name].shapes_forecast)


def size_key(project: str, device_type: str, kind: str, devices: int) -> str:
    """The form posts this key back, to tell a size that the user has seen from one to be fitted to the offer."""
    return f"{project} {device_type} {kind} {devices}"


def _shown_values(body: dict[str, Any]) -> dict[str, str]:
    given = [(field, field.get_value(body)) for field in FIELDS.values()]
    return {field.name: field.show(value) for field, value in given if value != field.default}
