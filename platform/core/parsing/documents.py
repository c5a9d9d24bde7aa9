"""Parses YAML or JSON into a tree of items, each of which knows its path and line.

A JSON file is parsed as YAML, of which JSON is a subset, so that it has line numbers too.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

import yaml
from django.utils.translation import gettext as _

from core.errors import MAX_ERRORS
from core.parsing.text import decode_text

_MAX_DEPTH = 20
_MAX_ALIAS_GROWTH = 4  # With its aliases expanded, a file's text may be this many times its size limit.
_NULLS = ("", "~", "null", "Null", "NULL")


@dataclass(frozen=True)
class SizeLimits:
    bytes: int
    items: int  # Items are counted with aliases expanded.


SITE_FILE_LIMITS = SizeLimits(bytes=2 * 2**20, items=300_000)


@dataclass(frozen=True)
class Problem:
    """An error or a warning about a document."""

    message: str
    path: str = ""
    line: int = 0  # 0 if the line is unknown, as in a request body.

    def __str__(self) -> str:
        line = _("line %(line)s") % {"line": self.line} if self.line else ""
        return ": ".join(filter(None, (line, self.path, self.message)))


class DocumentError(Exception):
    def __init__(self, *problems: Problem | str) -> None:
        super().__init__("\n".join(map(str, problems)))
        self.problems = [Problem(each) if isinstance(each, str) else each for each in problems]


@dataclass
class SourceFile:
    """Collects the problems of one document. All its items share this object."""

    folder: Path | None  # Relative paths in the document start here. A request body has no folder.
    errors: dict[str, Problem] = field(default_factory=dict)  # The keys are paths.
    warnings: list[Problem] = field(default_factory=list)

    def raise_errors(self) -> None:
        if self.errors:
            raise DocumentError(*sorted(self.errors.values(), key=lambda error: error.line))


@dataclass
class Item:
    """One value of a document. A scalar stays text until a field validates it, so YAML cannot change `no` or `007`."""

    value: "str | list[Item] | dict[str, Item] | None"
    path: str
    line: int
    source: SourceFile

    def at(self, key: str) -> "Item":
        """Returns the item under `key`. For a missing key, it returns an empty item that can take an error."""
        if isinstance(self.value, dict) and key in self.value:
            return self.value[key]
        return Item(None, _join_path(self.path, key), self.line, self.source)

    def error(self, message: str) -> None:
        """Records an error. A path keeps only its first error, because later ones follow from it."""
        self.source.errors.setdefault(self.path, Problem(message, self.path, self.line))
        if len(self.source.errors) >= MAX_ERRORS:
            self.source.errors[self.path] = Problem(_("There are more problems than are listed here."))
            self.source.raise_errors()

    def warn(self, message: str) -> None:
        self.source.warnings.append(Problem(message, self.path, self.line))


def read_document(content: bytes, *, folder: Path | None = None, limits: SizeLimits = SITE_FILE_LIMITS) -> Item:
    """Returns a file's root item, or raises DocumentError. Relative paths in the file start from `folder`."""
    if len(content) > limits.bytes:
        raise DocumentError(_("The file is larger than %(size)s KiB.") % {"size": limits.bytes // 2**10})
    text = decode_text(content)
    is_json = text.lstrip().startswith(("{", "//", "/*"))
    if is_json:
        text = text.replace("\t", " ")
    try:
        documents = [node for node in _compose(text, limits) if not _is_null(node)]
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
    return _TreeBuilder(SourceFile(folder), limits).build(documents[0], "", documents[0].start_mark.line + 1, 0)


def document_from_json(body: Any) -> Item:
    """Returns the root item of a site that was sent as a request's JSON body."""
    source, counter = SourceFile(folder=None), count()

    def build(value: Any, path: str, depth: int) -> Item:
        if depth > _MAX_DEPTH:
            raise _too_deep(path=path)
        if next(counter) >= SITE_FILE_LIMITS.items:
            raise DocumentError(_("A site may have %(most)s values at most.") % {"most": SITE_FILE_LIMITS.items})
        item = Item(None, path, 0, source)
        if isinstance(value, dict):
            item.value = {key: build(each, _join_path(path, key), depth + 1) for key, each in value.items()}
        elif isinstance(value, list):
            item.value = [build(each, f"{path}[{index}]", depth + 1) for index, each in enumerate(value)]
        elif value is not None:
            item.value = value if isinstance(value, str) else json.dumps(value)
        return item

    return build(body, "", 0)


def _compose(text: str, limits: SizeLimits) -> Iterator[yaml.Node]:
    # PyYAML composes recursively, so the depth is checked first. One item takes at most three events, with its key.
    depth = 0
    for number, event in enumerate(yaml.parse(text, yaml.SafeLoader)):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        line = event.start_mark.line + 1 if event.start_mark else 0
        if depth > _MAX_DEPTH:
            raise _too_deep(line=line)
        if number > 3 * limits.items:
            raise _too_large(line)
    return yaml.compose_all(text, yaml.SafeLoader)


class _TreeBuilder:
    """Turns YAML nodes into items. It expands aliases and merge keys within the size limits."""

    def __init__(self, source: SourceFile, limits: SizeLimits) -> None:
        self._source, self._limits = source, limits
        self._items = self._characters = 0

    def build(self, node: yaml.Node, path: str, line: int, depth: int) -> Item:
        self._items += 1
        if depth > _MAX_DEPTH or self._items > self._limits.items:
            raise _too_large(line)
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
        if self._characters > _MAX_ALIAS_GROWTH * self._limits.bytes:
            raise _too_large(line)
        # JSON escapes a rare character as a surrogate pair, which PyYAML does not join.
        return str(node.value).encode("utf-16", "surrogatepass").decode("utf-16", "replace")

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
                item = self.build(value_node, _join_path(parent.path, key), line, depth)
                if own.setdefault(key, item) is not item:
                    item.error(_("This key is also on line %(line)s.") % {"line": own[key].line})
        return merged | own


def _is_null(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and node.style is None and node.value in _NULLS


def _join_path(parent: str, key: str) -> str:
    shown = key[:160] if key.isprintable() else ascii(key[:160])
    return f"{parent}.{shown}" if parent else shown


def _too_deep(*, path: str = "", line: int = 0) -> DocumentError:
    return DocumentError(Problem(_("This is nested more than %(most)s deep.") % {"most": _MAX_DEPTH}, path, line))


def _too_large(line: int) -> DocumentError:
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
    # PyYAML often notices a mistake one line late, so the line before is searched too.
    nearby = "\n".join(text.split("\n")[max(0, mark.line - 1) : mark.line + 1]) if mark else ""
    if mark and text[mark.index : mark.index + 1] == "\t":
        message = _("YAML does not allow a tab here. Use spaces.")
    elif odd_space := re.search("(^|:|-) *([\u00a0\u3000])", nearby, re.MULTILINE):
        message = _("In this line or the one before, replace the character U+%(number)s with a plain space.")
        message %= {"number": f"{ord(odd_space[2]):04X}"}
    else:
        context = f", {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
        message = _("This is not valid YAML: %(cause)s.") % {"cause": f"{error.problem}{context}"}
    return Problem(message, line=mark.line + 1 if mark else 1)
