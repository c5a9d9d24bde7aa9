from collections.abc import Callable
from typing import Any

from django import forms
from django.http import HttpRequest
from django.utils.text import capfirst
from unfold.widgets import UnfoldAdminTextInputWidget

from quotas.spelling import format_card_memory, parse_card_memory


class QuantityField(forms.Field):
    """Typed as 64 or 512Gi, stored as an integer."""

    def __init__(
        self, parse: Callable[[str], int], show: Callable[[int], str], *, label: Any, hint: Any, empty: Any = ""
    ) -> None:
        super().__init__(label=label, required=False, widget=UnfoldAdminTextInputWidget(attrs={"placeholder": empty}))
        self._parse, self._show = parse, show
        self.help_text = hint

    def to_python(self, value: Any) -> int | None:
        text = str(value or "").strip()
        return self._parse(text) if text else None

    def prepare_value(self, value: Any) -> Any:
        return self._show(value) if isinstance(value, int) else value


class CardMemoryAsQuantity:
    """For the admin of a model with card memory, which is stored in MiB."""

    def formfield_for_dbfield(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        if db_field.name.endswith("memory_mib"):
            label = capfirst(db_field.verbose_name)
            return QuantityField(parse_card_memory, format_card_memory, label=label, hint=db_field.help_text)
        return super().formfield_for_dbfield(db_field, request, **kwargs)  # type: ignore[misc]
