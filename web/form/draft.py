"""What stands in the form, as text, and its way through the API's own checks."""

import secrets
from collections.abc import Iterable
from typing import Any

from django.core.exceptions import ValidationError

from berth.api.problems import field_errors
from jobs.api.bodies import ForecastBody, JobBody
from jobs.api.replies import JobSummary
from jobs.models import Job
from jobs.spec import JobSpec
from web.form.fields import FIELDS, Field

PICKED = ("project", "deviceType", "kind", "devicesPerNode", "nodes")


class Draft:
    def __init__(self, values: dict[str, str]) -> None:
        self.values = values
        self.errors: dict[str, list[str]] = {}
        self.key = self.get("key") or secrets.token_urlsafe(16)

    @classmethod
    def following(cls, job: Job | None) -> "Draft":
        """The next job is most often the last one with a small change."""
        if job is None:
            return cls({})
        last = JobSummary(job).data
        typed = {name: field.show(last[name]) for name, field in FIELDS.items() if last.get(name) is not None}
        return cls({name: str(last[name]) for name in PICKED} | typed)

    def get(self, name: str) -> str:
        return self.values.get(name, "")

    def count(self, name: str, default: int) -> int:
        text = self.picked()[name]
        return int(text) if text.isdecimal() and len(text) < 10 else default

    def picked(self) -> dict[str, str]:
        nodes = self.get("typedNodes").strip() or self.get("nodes") or "1"
        return {name: self.get(name) for name in PICKED} | {"nodes": nodes}

    def add_error(self, field: str, message: str) -> None:
        name, _, inner = field.partition(".")
        message = f"{inner}: {message}" if inner else message
        if message not in self.errors.setdefault(name, []):
            self.errors[name].append(message)

    def job_spec(self) -> JobSpec | None:
        """None, with `errors` filled in, if anything is wrong."""
        return self._check(JobBody, self.picked(), FIELDS.values())

    def forecast_spec(self, picked: dict[str, Any]) -> JobSpec | None:
        """Leaves out what has no bearing on the verdict, so that a half-typed image name does not hide it."""
        return self._check(ForecastBody, picked, [field for field in FIELDS.values() if field.shapes_forecast])

    def _check(self, body_class: type[JobBody], picked: dict[str, Any], fields: Iterable[Field]) -> JobSpec | None:
        data, errors = dict(picked), []
        for field in fields:
            try:
                if text := self.get(field.name):
                    data[field.name] = field.parse(text)
            except ValidationError as error:
                errors += [(field.name, message) for message in error.messages]
        body = body_class(data=data)
        if not body.is_valid():
            errors += [(each["field"], each["message"]) for each in field_errors(body.errors)]
        for name, message in errors:
            self.add_error(name, message)
        return None if errors else body.spec()
