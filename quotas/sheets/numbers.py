import re
import unicodedata
from decimal import Decimal

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

from quotas.spelling import parse_card_memory

_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(r"[1-9]\d{0,2}([ ',.])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
_PLAIN = re.compile(r"[+-]?(\d{1,30}([.,]\d{0,30})?|[.,]\d{1,30})([eE][+-]?\d{1,2})?")


def parse_count(text: str) -> int:
    """A whole number from 0 up, however a spreadsheet has spelt it: 8, 8.0, 8,00, 1 000 or 1E+03."""
    shown = {"value": text[:40]}
    number = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
    number = number.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    if _AMBIGUOUS.fullmatch(number):
        raise ValidationError(_("%(value)s can be read in two ways. Write a whole number in digits alone.") % shown)
    if grouped := _GROUPED.fullmatch(number):
        number = number.replace(grouped[1], "")
    if not _PLAIN.fullmatch(number):
        raise ValidationError(_("%(value)s is not a number.") % shown)
    value = Decimal(number.replace(",", "."))
    if value < 0:
        raise ValidationError(_("%(value)s is negative. A limit is 0 or more.") % shown)
    if value != int(value):
        raise ValidationError(_("%(value)s is not a whole number.") % shown)
    return int(value)


def parse_memory_cell(text: str) -> int:
    """MiB from 16Gi, 16 GiB or 1,5 GiB."""
    return parse_card_memory(re.sub(r"(?<=\d),(?=\d{1,2}(?!\d))", ".", unicodedata.normalize("NFKC", text)))
