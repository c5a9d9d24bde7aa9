"""Detects edit conflicts, so that a form that was opened earlier cannot undo what has changed since.

It compares the values that the page showed, those that its author sent, and those that are stored. Version numbers
would not do, because bulk writes and background tasks would not raise them.
"""

import hashlib
import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from django import forms
from django.core.exceptions import BadRequest, ValidationError
from django.db.models import Model
from django.utils.datastructures import MultiValueDict
from django.utils.text import Truncator
from django.utils.translation import gettext as _

SHOWN = "shown"  # This hidden field carries the digests of the values that the form showed.
ROW_ID = re.compile("[0-9]{1,18}")
Inputs = dict[str, list[str]]  # The values that a browser sends for a field, by the suffix of each input's name.


@dataclass(frozen=True)
class Comparison:
    edited: list[str]  # The author changed these fields. Only they are written.
    outdated: list[str]  # Someone else changed these since the page was shown.
    conflicts: list[str]  # Both changed these, to different values.


def digest_values(values: Mapping[str, object]) -> str:
    return json.dumps({name: _digest(value) for name, value in values.items()}, separators=(",", ":"))


def compare(*, shown: str | None, sent: Mapping[str, object], stored: Mapping[str, object]) -> Comparison:
    """Finds the edits and conflicts. Without `shown`, every sent field counts as edited.

    Read `stored` under a lock, and write in the same transaction.
    """
    if not shown:
        return Comparison(list(sent), [], [])
    seen = _parse_digests(shown)
    edited = [name for name in sent if name in seen and _digest(sent[name]) != seen[name]]
    outdated = [name for name in stored if name in seen and _digest(stored[name]) != seen[name]]
    conflicts = [name for name in edited if name in outdated and _digest(sent[name]) != _digest(stored[name])]
    return Comparison(edited, outdated, conflicts)


def conflict_message(stored: str) -> str:
    message = _("This was changed to “%(value)s” after you opened the page. Save again to replace it with yours.")
    return message % {"value": Truncator(stored).chars(500) or _("(empty)")}


def _parse_digests(shown: str) -> dict[str, object]:
    try:
        seen = json.loads(shown)
    except (ValueError, RecursionError):
        seen = None
    if not isinstance(seen, dict):
        raise BadRequest(f"The field {SHOWN} is not as the page had it.")
    return seen


def _digest(value: object) -> str:
    text = json.dumps(value.replace("\r\n", "\n") if isinstance(value, str) else value, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


class _ShownField(forms.CharField):
    widget = forms.HiddenInput

    def has_changed(self, initial: Any, data: Any) -> bool:
        return False


class MergingForm(forms.ModelForm[Any]):
    """An admin form that takes the stored values for unedited fields, and refuses a field with a conflict."""

    editable_keys: Collection[str] = ()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.instance.pk:
            # Changing such a key would pass this row's dependents, such as a member's quotas, to another owner.
            for name in _identifying_keys(self.instance) & self.fields.keys() - set(self.editable_keys):
                self.fields[name].disabled = True
        self._stored = {
            name: _inputs(field.widget, field.prepare_value(self.get_initial_for_field(field, name)))
            for name, field in self.fields.items()
            if not field.disabled
        }
        self.fields[SHOWN] = _ShownField(required=False, initial=digest_values(self._stored))
        self.comparison = Comparison([], [], [])
        if self.is_bound:
            sent = {name: self._sent(name) for name in self._stored}
            self.comparison = compare(shown=self.data.get(self.add_prefix(SHOWN)), sent=sent, stored=self._stored)
            if self.instance.pk:
                self._merge([name for name in sent if name not in self.comparison.edited])

    def clean(self) -> dict[str, Any] | None:
        self.cleaned_data.pop(SHOWN, None)
        for name in self.comparison.conflicts if self.instance.pk else ():
            self.add_error(name, conflict_message(_display_text(self.fields[name], self._stored[name])))
        return super().clean()

    def describe_edits(self) -> str:
        edits = (
            (self[name].label, _display_text(self.fields[name], self._sent(name))) for name in self.comparison.edited
        )
        return ", ".join(f"{label}: {value or _('(empty)')}" for label, value in edits)

    def _sent(self, name: str) -> Inputs:
        widget = self.fields[name].widget
        return _inputs(widget, widget.value_from_datadict(self.data, self.files, self.add_prefix(name)))

    def _merge(self, untouched: list[str]) -> None:
        """Puts the stored values into the unedited fields. A form that is shown again then counts them as seen."""
        data = _mutable(self.data)
        for name in untouched:
            for suffix, values in self._stored[name].items():
                data.setlist(self.add_prefix(name) + suffix, values)
        data[self.add_prefix(SHOWN)] = self.fields[SHOWN].initial
        self.data = data


class MergingFormSet(forms.BaseModelFormSet[Any, Any]):
    """A formset of MergingForms. It adds the rows created since the page was opened, and drops the deleted ones."""

    lock: Callable[[Collection[int]], None]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._lost_edits: list[str] = []
        if self.is_bound and self.management_form.is_valid():
            self.data = _mutable(self.data)
            self._match_stored_rows()

    def clean(self) -> None:
        gone = _("A row was deleted after you opened the page, so this edit of it cannot be saved: %(edits)s.")
        errors = [gone % {"edits": edits} for edits in self._lost_edits]
        changed = _("%(row)s was changed after you opened the page. Save again to delete it all the same.")
        for form in self.initial_forms:
            if form.comparison.outdated and form.cleaned_data.get("DELETE"):
                errors.append(changed % {"row": form.instance})
        if errors:
            raise ValidationError(errors)
        super().clean()

    def _match_stored_rows(self) -> None:
        prefixes = [self.add_prefix(number) for number in range(self.total_form_count())]
        old, new = prefixes[: self.initial_form_count()], prefixes[self.initial_form_count() :]
        sent = {int(pk): each for each in old if ROW_ID.fullmatch(pk := self.data.get(f"{each}-id", ""))}
        self.lock(sent)
        rows = list(self.get_queryset())
        # A row that was sent may since have moved to another page of the list.
        if self.queryset is not None and (moved := sent.keys() - {row.pk for row in rows}):
            rows += self.queryset.filter(pk__in=moved)
        self._queryset = rows
        if self.max_num == 1 and rows and new and not old:  # The page offered to create the one row that now exists.
            sent[rows[0].pk] = new.pop()
        remaining = [sent.get(row.pk) for row in rows]
        for prefix in (each for each in old if each not in remaining and not self.data.get(f"{each}-DELETE")):
            if edits := self.form(self.data, prefix=prefix).describe_edits():
                self._lost_edits.append(edits)
        self._renumber([*remaining, *new], rows)

    def _renumber(self, prefixes: list[str | None], rows: list[Model]) -> None:
        """Rewrites the data to hold the forms with these prefixes. None stands for a row that the page lacked."""
        data, fields = _mutable(self.data), dict[str, dict[str, list[str]]]()
        for key in list(data):
            if match := re.fullmatch(rf"({re.escape(str(self.prefix))}-\d+)-(.+)", key):
                fields.setdefault(match[1], {})[match[2]] = data.getlist(key)
                del data[key]
        for number, prefix in enumerate(prefixes):
            for name, values in (fields.get(prefix, {}) if prefix else {SHOWN: [digest_values({})]}).items():
                data.setlist(f"{self.add_prefix(number)}-{name}", values)
        for number, row in enumerate(rows):
            data[f"{self.add_prefix(number)}-id"] = str(row.pk)
        data[f"{self.prefix}-INITIAL_FORMS"], data[f"{self.prefix}-TOTAL_FORMS"] = str(len(rows)), str(len(prefixes))
        del self.management_form  # The cached form has the old counts.


class _Data(MultiValueDict[str, str]):
    """A copy of the request's data. A formset shares one with its forms, each of which changes only its own keys."""


def _mutable(data: Any) -> _Data:
    return data if isinstance(data, _Data) else _Data(dict(data.lists()))


def _identifying_keys(row: Model) -> set[str]:
    """Returns the foreign keys that are unique or part of a unique constraint."""
    unique = {name for each in row._meta.total_unique_constraints for name in each.fields}
    return {
        each.name for each in row._meta.concrete_fields if each.is_relation and (each.unique or each.name in unique)
    }


def _inputs(widget: Any, value: Any) -> Inputs:
    widget = getattr(widget, "widget", widget)  # The admin wraps the widgets of foreign keys.
    if isinstance(widget, forms.MultiWidget):
        parts: Any = value if isinstance(value, list | tuple) else widget.decompress(value)
        named = zip(widget.widgets_names, widget.widgets, parts, strict=True)  # type: ignore[attr-defined]
        return {suffix: _inputs(inner, part)[""] for suffix, inner, part in named}
    if isinstance(widget, forms.CheckboxInput):
        return {"": ["on"] if value else []}
    texts = widget.format_value(value)
    return {"": sorted(texts) if isinstance(texts, list) else [(texts or "").replace("\r\n", "\n")]}


def _display_text(field: forms.Field, inputs: Inputs) -> str:
    choices: Iterable[tuple[object, object]] = getattr(field, "choices", ())
    labels = {str(value): str(label) for value, label in choices}
    return ", ".join(labels.get(text, text) for texts in inputs.values() for text in texts if text)
