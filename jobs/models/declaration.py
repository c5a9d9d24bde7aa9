"""The vocabulary in which `jobs.models.fields` declares a job's fields."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, TypeVar

from django.db import models
from django.utils.text import capfirst
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise

from core.grids import format_grid
from core.units import format_duration, format_list

Column = TypeVar("Column", bound="models.Field[Any, Any]")


class Section(models.TextChoices):
    """The sections of the submit form, from top to bottom."""

    SHARE = "share", _("Share of each card")
    WORK = "work", _("What to run")
    FRAMEWORK = "framework", _("Framework")
    SESSION = "session", _("Application and ports")
    BATCH = "batch", _("Batch script")
    AMOUNTS = "amounts", _("CPU and memory")
    CODE = "code", _("Code")
    STORAGE = "storage", _("Storage")
    ENVIRONMENT = "environment", _("Environment")
    SECRETS = "secrets", _("Secrets")
    PLACEMENT = "placement", _("Placement")
    LIMITS = "limits", _("Time limit and retries")
    QUEUE = "queue", _("In the queue")
    ARRAY = "array", _("Array or sweep")
    EMAIL = "email", _("Email")
    IDENTITY = "identity", _("User and group")


class Notation(Enum):
    """Says what a value is where the column's type does not. It decides how the value is checked, typed and shown."""

    PLAIN = auto()
    NAMES = auto()  # A JSON list of names.
    NUMBERS = auto()  # A JSON list of whole numbers.
    PAIRS = auto()  # A JSON object whose values are text.
    DURATION = auto()  # A number of seconds, which people type as 90m.
    DEPENDENCIES = auto()  # A JSON list of {"job", "after"}.
    GRIDS = auto()  # A JSON list of objects, each of which maps names to lists of text.


@dataclass(frozen=True)
class Api:
    """What the API adds to the column's own type, length and choices."""

    help_text: str = ""
    validator: Callable[[Any], object] | None = None  # For NAMES, it is applied to each name.
    limits: tuple[int, int] | None = None  # A number's least and greatest value. For NUMBERS, each one's.
    max_names: int = 100
    optional: bool = False  # A request may omit the field although the column has no default.


@dataclass(frozen=True)
class Form:
    """How the submit form shows a field."""

    section: Section
    hint: StrOrPromise = ""
    placeholder: StrOrPromise = ""  # The forecast's value for the field, if it has one, replaces this.
    label: StrOrPromise | None = None  # By default, the column's verbose name.
    position: int = 0  # Lower comes first in the section. Ties keep the order of the columns.
    rows: int = 1
    wide: bool = False
    prose: bool = False  # Other fields are set in a fixed-width font and are not spell-checked.
    menu: bool = False  # The user picks from a menu that `web.form.inputs.build_menus` fills.
    needs: str = ""  # The API name of a field without which this field means nothing.
    framework: str = ""  # The only framework that uses this field.
    shapes_forecast: bool = False  # As for placement fields, a mistake is shown at once and withholds the verdict.


@dataclass(frozen=True)
class JobField:
    column: "models.Field[Any, Any]"
    api: Api
    form: Form | None
    notation: Notation
    affects_placement: bool
    reset_by_script: bool
    declared_default: Any

    @property
    def name(self) -> str:
        return self.column.name

    @property
    def api_name(self) -> str:
        return re.sub("_([a-z])", lambda letter: letter[1].upper(), self.name)

    @property
    def label(self) -> StrOrPromise:
        if self.form and self.form.label is not None:
            return self.form.label
        return capfirst(self.column.verbose_name)

    def get_default(self) -> Any:
        """Returns the value of an omitted field. A list or a dict is a new one each time."""
        default = self.column.get_default() if self.declared_default is None else self.declared_default
        return default.value if isinstance(default, Enum) else default

    def format_value(self, value: Any) -> str:
        match self.notation:
            case Notation.NAMES | Notation.NUMBERS:
                return format_list(value)
            case Notation.PAIRS:
                return "\n".join(f"{name}={text}" for name, text in value.items())
            case Notation.DURATION:
                return format_duration(value)
            case Notation.GRIDS:
                return "\n".join(map(format_grid, value))
        if isinstance(value, bool):
            return str(_("Yes") if value else _("No"))
        return str(dict(self.column.flatchoices).get(value, value))


DECLARED: list[JobField] = []


def declare(
    column: Column,
    api: Api | None = None,
    form: Form | None = None,
    *,
    notation: Notation = Notation.PLAIN,
    affects_placement: bool = True,
    reset_by_script: bool = False,
    default: Any = None,
) -> Column:
    """Registers a column as a field that users set, and returns the column.

    `affects_placement` may be False only if jobs that differ in nothing else get the same answer from every cluster.
    With `reset_by_script`, importing a batch script clears the field in the form. `default` is for a column with none.
    """
    DECLARED.append(JobField(column, api or Api(), form, notation, affects_placement, reset_by_script, default))
    return column
