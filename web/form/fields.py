"""The typed fields of the form. To add one, give the API's body the field and list it in a section here."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django.core.exceptions import ValidationError
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _
from django_stubs_ext import StrOrPromise


@dataclass(frozen=True)
class Field:
    name: str  # As the API spells it. The forecast's entry of this name, if it has one, is the placeholder.
    label: StrOrPromise
    hint: StrOrPromise = ""
    placeholder: str = ""
    rows: int = 1
    code: bool = True  # Set in a fixed-width font, and not spell-checked.
    half_width: bool = False
    shapes_forecast: bool = False
    parse: Callable[[str], Any] = str  # From what is typed to what the API takes; may raise ValidationError.
    show: Callable[[Any], str] = str  # And back.


@dataclass(frozen=True)
class Section:
    name: str
    title: StrOrPromise
    fields: tuple[Field, ...]
    folded: bool = True


def parse_variables(text: str) -> dict[str, str]:
    variables: dict[str, str] = {}
    for number, line in enumerate(text.replace("\r\n", "\n").split("\n"), start=1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        name, equals, value = line.partition("=")
        name = name.strip()
        if not (name and equals):
            raise ValidationError(gettext("Write line %(number)s as NAME=value.") % {"number": number})
        if name in variables:
            raise ValidationError(gettext("%(name)s is set twice.") % {"name": name})
        variables[name] = value
    return variables


def show_variables(variables: dict[str, str]) -> str:
    # A value of several lines, which the API allows, would be read back as other variables.
    return "\n".join(f"{name}={value}" for name, value in variables.items() if not {"\n", "\r"} & set(value))


SECTIONS = (
    Section(
        "work",
        _("What to run"),
        folded=False,
        fields=(
            Field("name", _("Name"), code=False, half_width=True),
            Field("image", _("Image"), placeholder="pytorch/pytorch:latest", half_width=True),
            Field("command", _("Command"), _("Shell text, run on every node."), "python train.py", rows=3),
        ),
    ),
    Section(
        "amounts",
        _("CPU and memory"),
        fields=(
            Field("cpu", _("CPU"), _("On each node, such as 16 or 500m."), half_width=True, shapes_forecast=True),
            Field("memory", _("Memory"), _("On each node, such as 64Gi."), half_width=True, shapes_forecast=True),
        ),
    ),
    Section(
        "environment",
        _("Environment"),
        fields=(
            Field(
                "env",
                _("Environment variables"),
                _("One NAME=value on each line. Members of the project can read them."),
                rows=4,
                parse=parse_variables,
                show=show_variables,
            ),
        ),
    ),
)
FIELDS = {field.name: field for section in SECTIONS for field in section.fields}
