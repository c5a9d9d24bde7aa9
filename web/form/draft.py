"""What stands in the form, as text, and its way through the API's own checks."""

import secrets
from collections.abc import Iterable
from typing import Any

from django.core.exceptions import ValidationError
from django.http import QueryDict
from django.utils.translation import gettext as _

from core.api.problems import field_errors
from core.api.serializers import RequestSerializer
from jobs.models import Job
from jobs.spec import JobSpec
from jobs.spec.serializers import CorrectionBody, ForecastBody, JobBody, copy_job_body
from planning.request import JobKind
from web.form.fields import FIELDS, Field
from web.form.notation import parse_names, show_names

PICKED = ("project", "deviceType", "kind", "devicesPerNode", "nodes")
_LONGEST_TEXT = 500_000  # No field holds that much, so it is refused before it is parsed.
CORRECTABLE = tuple(field for name, field in FIELDS.items() if name in CorrectionBody().fields)


class Draft:
    """Without a value for `volumes` it takes all of the project's; with an empty one, none."""

    def __init__(self, values: dict[str, str]) -> None:
        self.values = values
        self.errors: dict[str, list[str]] = {}
        self.key = self.get("key") or secrets.token_urlsafe(16)

    @classmethod
    def following(cls, job: Job | None) -> "Draft":
        """From a job of the user's own. The next job is most often an earlier one with a small change."""
        return cls({}) if job is None else cls.of_body(copy_job_body(job, by=job.user).body)

    @classmethod
    def of_body(cls, body: dict[str, Any]) -> "Draft":
        values = {name: str(body[name]) for name in PICKED}
        values |= _shown_values(body)
        values["shown"] = size_key(body["project"], body["deviceType"], body["kind"], body["devicesPerNode"])
        values["volumesNamed"] = "" if body["volumes"] is None else "1"
        return cls(values)

    def with_imported(self, job: dict[str, Any], *, keeping: Iterable[str]) -> "Draft":
        """`job` has only some fields. Of the others, those in `keeping` stay as they are here."""
        values = {name: self.values[name] for name in keeping if name in self.values}
        size = {"nodes": job.get("nodes", 1), "devicesPerNode": job.get("devicesPerNode", 1)}
        size["kind"] = JobKind.DISTRIBUTED if size["nodes"] > 1 else JobKind.REGULAR
        values |= {name: str(value) for name, value in (size | job).items() if name in PICKED}
        draft = Draft(values | _shown_values(job))
        if "volumes" in job:
            draft.values["volumesNamed"] = "1"
        elif draft.get("project") != self.get("project"):
            draft.forget_volumes()
        return draft

    def keep_notes(self, name: str, notes: Iterable[object]) -> None:
        """One on each line of a hidden field, so that they outlast a failed submit."""
        self.values[name] = "\n".join(" ".join(str(note).splitlines()) for note in notes)

    def drop(self, names: Iterable[str]) -> list[str]:
        """Empties these fields, and returns the labels of those that had a value."""
        return [str(FIELDS[name].label) for name in names if self.values.pop(name, "").strip()]

    def drop_secrets(self, names: Iterable[str]) -> list[str]:
        """Deselects these secrets, and returns those that were selected."""
        unwanted, dropped = set(names), set()
        for field in ("secrets", "gitSecret"):
            selected = parse_names(self.get(field))
            self.values[field] = show_names(name for name in selected if name not in unwanted)
            dropped |= unwanted.intersection(selected)
        return sorted(dropped)

    def forget_volumes(self) -> None:
        """They were another project's."""
        self.values.pop("volumes", None)
        self.values.pop("volumesNamed", None)

    @classmethod
    def posted(cls, form: QueryDict) -> "Draft":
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
        """None, with `errors` filled in, if anything is wrong."""
        checked = self._check(body_class, self.picked(), self._filled())
        return None if checked is None else JobSpec(**checked)

    def problems(self) -> list[tuple[Field | None, str]]:
        return [(FIELDS.get(name), message) for name, messages in self.errors.items() for message in messages]

    def correction(self) -> dict[str, Any] | None:
        """None, with `errors` filled in, if anything is wrong."""
        return self._check(CorrectionBody, {}, CORRECTABLE)

    def forecast_spec(self, picked: dict[str, Any]) -> JobSpec | None:
        """Made of the fields that are in order, so that a half-typed image name does not hide the verdict.

        Of the others, only those that shape the forecast get into `errors`. None if `picked` itself is at fault.
        """
        trial = Draft(self.values)
        trial.errors = {name: list(messages) for name, messages in self.errors.items()}
        while True:
            faulty = set(trial.errors)
            sound = [field for field in self._filled() if not faulty & {field.name, field.needs}]
            checked = trial._check(ForecastBody, picked, sound)
            if checked is not None or faulty == set(trial.errors):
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
                if len(self.get(field.name)) > _LONGEST_TEXT:
                    raise ValidationError(_("This is too long."))
                field.put_in(data, field.parse(self.get(field.name)))
            except ValidationError as error:
                errors += [(field.name, message) for message in error.messages]
        body = body_class(data=data)
        if not body.is_valid():
            errors += [(each["field"], each["message"]) for each in field_errors(body.errors)]
        for name, message in errors:
            self.add_error(name, message)
        return None if errors else dict(body.validated_data)


def shapes_forecast(name: str) -> bool:
    return name == "nodes" or (name in FIELDS and FIELDS[name].shapes_forecast)


def size_key(project: str, device_type: str, kind: str, devices: int) -> str:
    """Sent back with the form, it tells a size that the user has seen from one that is yet to be fitted."""
    return f"{project} {device_type} {kind} {devices}"


def _shown_values(body: dict[str, Any]) -> dict[str, str]:
    given = [(field, field.value_in(body)) for field in FIELDS.values()]
    return {field.name: field.show(value) for field, value in given if value != field.default}
