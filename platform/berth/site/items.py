"""A site file as a tree in which every value knows its place, so that a problem can name it."""

from collections.abc import Collection
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path

_NAMES_LISTED = 30


class SiteError(Exception):
    def __init__(self, *problems: str) -> None:
        super().__init__("\n".join(problems))
        self.problems = problems


@dataclass
class Source:
    """One file, and what was found wrong with it."""

    folder: Path
    errors: dict[str, tuple[int, str]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def raise_errors(self) -> None:
        if self.errors:
            raise SiteError(*(text for _, text in sorted(self.errors.values(), key=lambda error: error[0])))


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
        self.source.errors.setdefault(self.path, (self.line, self._placed(message)))

    def warn(self, message: str) -> None:
        self.source.warnings.append(self._placed(message))

    def _placed(self, message: str) -> str:
        return f"line {self.line}: {self.path}: {message}" if self.path else f"line {self.line}: {message}"


def path_to(parent: str, key: str) -> str:
    shown = key[:160] if key.isprintable() else ascii(key[:160])
    return f"{parent}.{shown}" if parent else shown


def unknown_name_message(what: str, name: str, known: Collection[str]) -> str:
    by_folded = {each.casefold(): each for each in known}
    folded = name.casefold()
    nearest = get_close_matches(folded, by_folded, n=1) or [each for each in by_folded if folded in each]
    guess = f" Did you mean {by_folded[nearest[0]]}?" if nearest else ""
    listed = ", ".join(sorted(known)[:_NAMES_LISTED]) + (" and more" if len(known) > _NAMES_LISTED else "")
    return f"There is no {what} of this name.{guess} Known: {listed or 'none'}."
