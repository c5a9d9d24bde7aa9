"""The fields and their sections as the templates draw them."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from django_stubs_ext import StrOrPromise

from web.form.draft import Draft
from web.form.fields import SECTIONS, Field, Section
from web.form.menus import Item, Menu
from web.form.notation import parse_names, show_names

_MOST_ROWS = 20


@dataclass(frozen=True)
class Input:
    field: Field
    control: str
    value: str
    placeholder: StrOrPromise
    items: list[Item]
    chosen: list[str]
    errors: list[str]
    hidden: bool  # And not left out, so that it keeps what was typed.

    @property
    def rows(self) -> int:
        """Enough to read a script in."""
        return max(self.field.rows, min(self.value.count("\n") + 1, _MOST_ROWS))

    @property
    def chosen_item(self) -> Item | None:
        return next((item for item in self.items if item.value == self.value), None)

    @property
    def brief(self) -> StrOrPromise:
        """What a folded section says of it."""
        if self.hidden or not self.value.strip():
            return ""
        if self.control == "select" and self.chosen_item:
            return self.chosen_item.label
        lines = [line.strip() for line in self.value.splitlines() if line.strip() and line.strip()[0] != "#"]
        return show_names(line.partition("=")[0].rstrip(":") if self.field.name == "env" else line for line in lines)


@dataclass(frozen=True)
class Part:
    section: Section
    inputs: list[Input]
    folded: bool

    @property
    def faulty(self) -> bool:
        return any(each.errors for each in self.inputs)

    @property
    def begins_open(self) -> bool:
        """Amounts and script mode do not follow a new size or command, so they are in sight where they are set."""
        return self.faulty or (self.section.name in ("amounts", "batch") and any(each.value for each in self.inputs))


def input_of(field: Field, draft: Draft, menu: Menu | None = None, foreseen: Any = None) -> Input:
    value, control = draft.get(field.name), field.control
    chosen: list[str] = []
    if menu and control == "checkboxes":
        everything = field.name == "volumes" and field.name not in draft.values
        chosen = [item.value for item in menu.items] if everything else parse_names(value)
        value = show_names(chosen)
    elif menu and menu.closed:
        control, value = "select", value or field.default or ""
        chosen = [value]
    items = menu.including(chosen) if menu else []
    nothing_to_say = control == "checkboxes" and not items and not field.placeholder
    return Input(
        field=field,
        control=control,
        value=value,
        placeholder=field.show(foreseen) if foreseen and foreseen != field.default else field.placeholder,
        items=items,
        chosen=chosen,
        errors=draft.errors.get(field.name, []),
        hidden=nothing_to_say or not draft.uses(field),
    )


def parts_of(
    draft: Draft, menus: dict[str, Menu], forecast: dict[str, Any], *, fixed: Collection[str], distributed: bool
) -> list[Part]:
    unfolded = ("share", "work", "framework") if distributed else ("share", "work")
    parts = []
    for section in SECTIONS:
        fields = [field for field in section.fields if field.name not in fixed]
        if inputs := [input_of(field, draft, menus.get(field.name), field.value_in(forecast)) for field in fields]:
            parts.append(Part(section, inputs, folded=section.name not in unfolded))
    return parts
