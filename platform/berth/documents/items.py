"""A file as a tree in which every value knows its place, so that a problem can name it."""

from collections.abc import Collection
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path

from django.utils.translation import gettext as _

from core.errors import MOST_ERRORS

_NAMES_LISTED = 30


@dataclass(frozen=True)
class Remark:
    message: str
    path: str = ""
    line: int = 0  # None is known for a request's body.

    def __str__(self) -> str:
        line = _("line %(line)s") % {"line": self.line} if self.line else ""
        return ": ".join(filter(None, (line, self.path, self.message)))


class DocumentError(Exception):
    def __init__(self, *problems: Remark | str) -> None:
        super().__init__("\n".join(map(str, problems)))
        self.problems = [Remark(each) if isinstance(each, str) else each for each in problems]


@dataclass
class Source:
    """One file, and what was found wrong with it."""

    folder: Path | None  # What relative paths start from. A request has none.
    errors: dict[str, Remark] = field(default_factory=dict)
    warnings: list[Remark] = field(default_factory=list)
    cluster_names: set[str] = field(default_factory=set)  # Those that it declares.

    def raise_errors(self) -> None:
        if self.errors:
            raise DocumentError(*sorted(self.errors.values(), key=lambda error: error.line))


@dataclass
class Item:
    """Scalars stay text until a key says what they are, so that YAML cannot turn `no` or `007` into something else."""

    value: "str | list[Item] | dict[str, Item] | None"
    path: str
    line: int
    source: Source

    def at(self, key: str) -> "Item":
        """The value under `key`, or the place where it is missing."""
        if isinstance(self.value, dict) and key in self.value:
            return self.value[key]
        return Item(None, path_to(self.path, key), self.line, self.source)

    def error(self, message: str) -> None:
        """Only the first at a place is kept: later ones are its consequences."""
        self.source.errors.setdefault(self.path, Remark(message, self.path, self.line))
        if len(self.source.errors) >= MOST_ERRORS:
            self.source.errors[self.path] = Remark(_("There are more faults than are listed here."))
            self.source.raise_errors()

    def warn(self, message: str) -> None:
        self.source.warnings.append(Remark(message, self.path, self.line))


def path_to(parent: str, key: str) -> str:
    shown = key[:160] if key.isprintable() else ascii(key[:160])
    return f"{parent}.{shown}" if parent else shown


def unknown_name_message(opening: str, name: str, known: Collection[str]) -> str:
    by_folded = {each.casefold(): each for each in known}
    folded = name[:255].casefold()
    nearest = get_close_matches(folded, by_folded, n=1) or [each for each in by_folded if folded in each]
    guess = [_("Did you mean %(name)s?") % {"name": by_folded[nearest[0]]}] if nearest else []
    listed = ", ".join(sorted(known)[:_NAMES_LISTED]) + (" …" if len(known) > _NAMES_LISTED else "")
    return " ".join([opening, *guess, _("Known: %(names)s.") % {"names": listed or _("none")}])
