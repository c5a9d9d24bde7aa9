from collections.abc import Sequence
from dataclasses import asdict, dataclass

from django.utils.translation import gettext as _

from core.errors import BerthError

_MOST_SHOWN = 100


@dataclass(frozen=True)
class Fault:
    """Rows are numbered as a spreadsheet shows them. A fault of the whole file has none."""

    message: str
    row: int | None = None
    column: str = ""

    def __str__(self) -> str:
        if self.row is None:
            return self.message
        if self.column:
            return _("Row %(row)s, %(column)s: %(message)s") % asdict(self)
        return _("Row %(row)s: %(message)s") % asdict(self)


class BadFile(BerthError):
    def __init__(self, faults: Sequence[Fault]) -> None:
        self.faults = list(faults[:_MOST_SHOWN])
        if more := len(faults) - len(self.faults):
            self.faults.append(Fault(_("Further problems: %(count)s.") % {"count": more}))
        super().__init__("invalid_file", " ".join(map(str, faults[:5])), faults=list(map(asdict, self.faults)))


def bad_file(message: str, row: int | None = None) -> BadFile:
    return BadFile([Fault(message, row)])
