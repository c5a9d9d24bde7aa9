"""A file as a tree in which every value knows its place, so that a problem can name it."""

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches
from itertools import count
from pathlib import Path
from typing import Any

import yaml
from django.utils.translation import gettext as _

from core.errors import MAX_ERRORS
from core.parsing.text import decode_text

_NAMES_LISTED = 30


@dataclass(frozen=True)
class Problem:
    message: str
    path: str = ""
    line: int = 0  # None is known for a request's body.

    def __str__(self) -> str:
        line = _("line %(line)s") % {"line": self.line} if self.line else ""
        return ": ".join(filter(None, (line, self.path, self.message)))


class DocumentError(Exception):
    def __init__(self, *problems: Problem | str) -> None:
        super().__init__("\n".join(map(str, problems)))
        self.problems = [Problem(each) if isinstance(each, str) else each for each in problems]


@dataclass
class Source:
    """One file, and what was found wrong with it."""

    folder: Path | None  # What relative paths start from. A request has none.
    errors: dict[str, Problem] = field(default_factory=dict)
    warnings: list[Problem] = field(default_factory=list)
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
        self.source.errors.setdefault(self.path, Problem(message, self.path, self.line))
        if len(self.source.errors) >= MAX_ERRORS:
            self.source.errors[self.path] = Problem(_("There are more faults than are listed here."))
            self.source.raise_errors()

    def warn(self, message: str) -> None:
        self.source.warnings.append(Problem(message, self.path, self.line))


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


# Bytes to items. JSON is read as the YAML that it is, which gives it line numbers too.


MAX_DEPTH = 20
_GROWTH_BY_ALIASES = 4  # With them written out, a file may have so many times the most bytes.
_NULLS = ("", "~", "null", "Null", "NULL")


@dataclass(frozen=True)
class SizeLimits:
    bytes: int
    items: int  # Counted with aliases written out.


SITE_FILE_LIMITS = SizeLimits(bytes=2 * 2**20, items=300_000)


def read_document(content: bytes, *, folder: Path | None = None, bounds: SizeLimits = SITE_FILE_LIMITS) -> Item:
    """`folder` is what relative paths in the file start from."""
    if len(content) > bounds.bytes:
        raise DocumentError(_("The file is larger than %(size)s KiB.") % {"size": bounds.bytes // 2**10})
    text = decode_text(content)
    is_json = text.lstrip().startswith(("{", "//", "/*"))
    if is_json:
        text = text.replace("\t", " ")
    try:
        documents = [node for node in _compose(text, bounds) if not _is_null(node)]
    except yaml.MarkedYAMLError as error:
        raise DocumentError((_json_problem(text) if is_json else None) or _yaml_problem(error, text)) from None
    except yaml.reader.ReaderError as error:
        message = _("There is a control character (U+%(number)s). Remove it.") % {"number": f"{error.character:04X}"}
        raise DocumentError(Problem(message, line=text.count("\n", 0, error.position) + 1)) from None
    except (ValueError, OverflowError):
        message = _("A \\U escape in the file is no character. Put text with backslashes in 'quotes'.")
        raise DocumentError(message) from None
    if not documents:
        raise DocumentError(_("The file is empty."))
    if len(documents) > 1:
        message = _("A second document begins. Join it to the first.")
        raise DocumentError(Problem(message, line=documents[1].start_mark.line + 1))
    return _Builder(Source(folder), bounds).build(documents[0], "", documents[0].start_mark.line + 1, 0)


def _compose(text: str, bounds: SizeLimits) -> Iterator[yaml.Node]:
    depth = 0
    # Composing recurses, so the depth is measured first. An item is a key and at most two more events.
    for number, event in enumerate(yaml.parse(text, yaml.SafeLoader)):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        line = event.start_mark.line + 1 if event.start_mark else 0
        if depth > MAX_DEPTH:
            raise DocumentError(Problem(_("This is nested more than %(most)s deep.") % {"most": MAX_DEPTH}, line=line))
        if number > 3 * bounds.items:
            raise _too_much(line)
    return yaml.compose_all(text, yaml.SafeLoader)


def _too_much(line: int) -> DocumentError:
    message = _("The file holds too much. Does an alias (*name) repeat or contain itself?")
    return DocumentError(Problem(message, line=line))


def _json_problem(text: str) -> Problem | None:
    try:
        json.loads(text, parse_int=str)
    except json.JSONDecodeError as error:
        cause = _("it allows no comments") if text[error.pos : error.pos + 1] in ("/", "#") else error.msg
        message = _("This is not valid JSON: %(cause)s (column %(column)s).")
        return Problem(message % {"cause": cause, "column": error.colno}, line=error.lineno)
    except RecursionError:
        pass
    return None


def _yaml_problem(error: yaml.MarkedYAMLError, text: str) -> Problem:
    mark = error.problem_mark
    if mark and text[mark.index : mark.index + 1] == "\t":
        message = _("YAML does not allow a tab here. Use spaces.")
    elif mark and (odd := re.search("(^|:|-) *([\u00a0\u3000])", _lines_up_to(text, mark.line), re.MULTILINE)):
        message = _("In this line or the one before, replace the character U+%(number)s with a plain space.")
        message %= {"number": f"{ord(odd[2]):04X}"}
    else:
        context = f", {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
        message = _("This is not valid YAML: %(cause)s.") % {"cause": f"{error.problem}{context}"}
    return Problem(message, line=mark.line + 1 if mark else 1)


def _lines_up_to(text: str, line: int) -> str:
    """YAML often notices a mistake one line late."""
    return "\n".join(text.split("\n")[max(0, line - 1) : line + 1])


def _is_null(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and node.style is None and node.value in _NULLS


def _joined(node: yaml.ScalarNode) -> str:
    """JSON writes a rare character as two escapes, which YAML leaves apart."""
    return str(node.value).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


class _Builder:
    def __init__(self, source: Source, bounds: SizeLimits) -> None:
        self._source, self._bounds = source, bounds
        self._count = self._characters = 0

    def build(self, node: yaml.Node, path: str, line: int, depth: int) -> Item:
        self._count += 1
        if depth > MAX_DEPTH or self._count > self._bounds.items:
            raise _too_much(line)
        item = Item(None, path, line, self._source)
        if not node.tag.startswith("tag:yaml.org,2002:") or ":python/" in node.tag:
            message = _("Tags such as %(tag)s mean nothing here. If this is text, put it in quotes.")
            item.error(message % {"tag": node.tag[:40]})
        if isinstance(node, yaml.SequenceNode):
            item.value = [
                self.build(each, f"{path}[{index}]", each.start_mark.line + 1, depth + 1)
                for index, each in enumerate(node.value)
            ]
        elif isinstance(node, yaml.MappingNode):
            item.value = self._mapping(node, item, depth + 1)
        elif isinstance(node, yaml.ScalarNode) and not _is_null(node):
            item.value = self._text(node, line)
        return item

    def _text(self, node: yaml.ScalarNode, line: int) -> str:
        self._characters += len(node.value)
        if self._characters > _GROWTH_BY_ALIASES * self._bounds.bytes:
            raise _too_much(line)
        return _joined(node)

    def _mapping(self, node: yaml.MappingNode, parent: Item, depth: int) -> dict[str, Item]:
        own: dict[str, Item] = {}
        merged: dict[str, Item] = {}
        for key_node, value_node in node.value:
            line = key_node.start_mark.line + 1
            if not isinstance(key_node, yaml.ScalarNode):
                parent.error(_("A key must be plain text. Is this a template that was not filled in?"))
            elif key_node.tag.endswith(":merge"):
                for other in value_node.value if isinstance(value_node, yaml.SequenceNode) else [value_node]:
                    keys = self.build(other, parent.path, line, depth).value
                    if isinstance(keys, dict):
                        merged = keys | merged
                    else:
                        parent.error(_("Only keys with values can be merged with <<."))
            else:
                key = self._text(key_node, line)
                item = self.build(value_node, path_to(parent.path, key), line, depth)
                if own.setdefault(key, item) is not item:
                    item.error(_("This key is also on line %(line)s.") % {"line": own[key].line})
        return merged | own


# A request's parsed JSON to items.


def document_from_json(body: Any) -> Item:
    return _item(body, "", 0, Source(folder=None), count())


def _item(value: Any, path: str, depth: int, source: Source, numbers: Iterator[int]) -> Item:
    if depth > MAX_DEPTH:
        raise DocumentError(Problem(_("This is nested more than %(most)s deep.") % {"most": MAX_DEPTH}, path))
    if next(numbers) >= SITE_FILE_LIMITS.items:
        raise DocumentError(_("A site may have %(most)s values at most.") % {"most": SITE_FILE_LIMITS.items})
    item = Item(None, path, 0, source)
    if isinstance(value, dict):
        item.value = {key: _item(each, path_to(path, key), depth + 1, source, numbers) for key, each in value.items()}
    elif isinstance(value, list):
        item.value = [_item(each, f"{path}[{index}]", depth + 1, source, numbers) for index, each in enumerate(value)]
    elif value is not None:
        item.value = value if isinstance(value, str) else json.dumps(value)
    return item
