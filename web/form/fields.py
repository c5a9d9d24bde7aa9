"""The form's inputs, derived from the declarations in `jobs.models.fields`."""

import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from django.db import models
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise

from core.durations import compact_duration
from core.units import parse_duration
from jobs.models import JOB_FIELDS
from jobs.models.declaration import Form, JobField, Notation, Section
from web.form import notation


@dataclass(frozen=True, kw_only=True)
class Field(Form):
    """One input: a job field's declared `Form`, with its name and the conversion of its value."""

    name: str  # The API's name, with a dot before a part, as in `share.cores`.
    label: StrOrPromise
    control: Literal["text", "select", "checkboxes"] = "text"
    default: Any = None  # The API's value for a job that omitted the field. The form shows it as empty.
    parse: Callable[[str], Any] = str  # Converts typed text to the API's value. It may raise ValidationError.
    show: Callable[[Any], str] = str  # Converts the API's value to text.

    def get_value(self, body: Mapping[str, Any]) -> Any:
        """Reads a job's body or a forecast. A template lacks the fields that were added after it was saved."""
        outer, _, inner = self.name.partition(".")
        return (body.get(outer) or {}).get(inner) if inner else body.get(outer, self.default)

    def set_value(self, body: dict[str, Any], value: Any) -> None:
        outer, _, inner = self.name.partition(".")
        body[outer] = {**body.get(outer, {}), inner: value} if inner else value


def _batch_part(name: str, label: StrOrPromise, **options: Any) -> Field:
    return Field(name=f"batch.{name}", section=Section.BATCH, label=label, needs="batch.system", **options)


# `share` and `batch` are objects, so each of their parts has an input.
_PARTS = (
    Field(
        name="share.cores",
        section=Section.SHARE,
        label=_("Cores (%)"),
        hint=_("Leave both empty for whole cards."),
        shapes_forecast=True,
        parse=notation.parse_percent,
    ),
    Field(
        name="share.memory",
        section=Section.SHARE,
        label=_("Card memory"),
        hint=_("Such as 4Gi or 25%."),
        shapes_forecast=True,
    ),
    Field(name="batch.system", section=Section.BATCH, label=_("Run the command as"), control="select", prose=True),
    _batch_part("runOn", _("The script runs on"), control="select", prose=True),
    _batch_part("tasksPerNode", _("Tasks per node"), hint=_("For srun and the node file."), placeholder="1"),
    _batch_part("tasks", _("Tasks in all"), hint=_("Only if the last nodes have one task fewer.")),
    _batch_part("output", _("Output file"), hint=_("A copy of the log in the output folder."), placeholder="%x-%j.out"),
    _batch_part("error", _("Error file"), hint=_("By default the output file.")),
    _batch_part(
        "signalScriptOnly",
        _("The signal before the limit goes to"),
        control="select",
        prose=True,
        show=notation.show_flag,
    ),
    _batch_part(
        "arguments",
        _("Arguments"),
        hint=_("For the script, quoted as in a shell."),
        rows=2,
        wide=True,
        parse=notation.parse_words,
        show=shlex.join,
    ),
)
_CONVERTERS: dict[Notation, tuple[Callable[[str], Any], Callable[[Any], str]]] = {
    Notation.PLAIN: (str, str),
    Notation.NAMES: (notation.parse_names, notation.show_names),
    Notation.NUMBERS: (notation.parse_names, notation.show_names),
    Notation.PAIRS: (notation.parse_pairs, notation.show_pairs),
    Notation.DURATION: (parse_duration, compact_duration),
    Notation.GRIDS: (notation.parse_grids, notation.show_grids),
    Notation.DEPENDENCIES: (notation.parse_dependencies, notation.show_dependencies),
}


def has_fixed_choices(declared: JobField) -> bool:
    return bool(declared.column.choices) or isinstance(declared.column, models.BooleanField)


def _derive_field(declared: JobField) -> Field:
    form, default = declared.form, declared.get_default()
    assert form is not None
    control: Literal["text", "select", "checkboxes"] = "text"
    if form.menu or has_fixed_choices(declared):
        control = "checkboxes" if declared.notation is Notation.NAMES else "select"
    parse, show = _CONVERTERS[declared.notation]
    field = Field(**vars(form), name=declared.api_name, control=control, parse=parse, show=show)
    return replace(
        field,
        label=declared.label,
        prose=form.prose or has_fixed_choices(declared),
        shapes_forecast=declared.affects_placement or form.shapes_forecast,
        default=None if default == "" else default,
    )


_ALL = [*_PARTS, *(_derive_field(declared) for declared in JOB_FIELDS.values() if declared.form)]
# The inputs by name, in the order in which the form shows them.
FIELDS = {
    field.name: field for field in sorted(_ALL, key=lambda field: (list(Section).index(field.section), field.position))
}
_KEPT = {declared.api_name for declared in JOB_FIELDS.values() if not declared.reset_by_script}
# Importing a batch script leaves these inputs as they are.
KEPT_WITH_A_SCRIPT = tuple(name for name in FIELDS if name.partition(".")[0] in _KEPT)
