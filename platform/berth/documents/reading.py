"""Bytes to items. JSON is read as the YAML that it is, which gives it line numbers too."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import yaml
from django.utils.translation import gettext as _

from berth.documents.decoding import text_of
from berth.documents.items import DocumentError, Item, Remark, Source, path_to

MAX_DEPTH = 20
_GROWTH_BY_ALIASES = 4  # With them written out, a file may have so many times the most bytes.
_NULLS = ("", "~", "null", "Null", "NULL")


@dataclass(frozen=True)
class Bounds:
    bytes: int
    items: int  # Counted with aliases written out.


SITE_FILE = Bounds(bytes=2 * 2**20, items=300_000)


def read_document(content: bytes, *, folder: Path | None = None, bounds: Bounds = SITE_FILE) -> Item:
    """`folder` is what relative paths in the file start from."""
    if len(content) > bounds.bytes:
        raise DocumentError(_("The file is larger than %(size)s KiB.") % {"size": bounds.bytes // 2**10})
    text = text_of(content)
    is_json = text.lstrip().startswith(("{", "//", "/*"))
    if is_json:
        text = text.replace("\t", " ")
    try:
        documents = [node for node in _compose(text, bounds) if not _is_null(node)]
    except yaml.MarkedYAMLError as error:
        raise DocumentError((_json_problem(text) if is_json else None) or _yaml_problem(error, text)) from None
    except yaml.reader.ReaderError as error:
        message = _("There is a control character (U+%(number)s). Remove it.") % {"number": f"{error.character:04X}"}
        raise DocumentError(Remark(message, line=text.count("\n", 0, error.position) + 1)) from None
    except (ValueError, OverflowError):
        message = _("A \\U escape in the file is no character. Put text with backslashes in 'quotes'.")
        raise DocumentError(message) from None
    if not documents:
        raise DocumentError(_("The file is empty."))
    if len(documents) > 1:
        message = _("A second document begins. Join it to the first.")
        raise DocumentError(Remark(message, line=documents[1].start_mark.line + 1))
    return _Builder(Source(folder), bounds).build(documents[0], "", documents[0].start_mark.line + 1, 0)


def _compose(text: str, bounds: Bounds) -> Iterator[yaml.Node]:
    depth = 0
    # Composing recurses, so the depth is measured first. An item is a key and at most two more events.
    for count, event in enumerate(yaml.parse(text, yaml.SafeLoader)):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        line = event.start_mark.line + 1 if event.start_mark else 0
        if depth > MAX_DEPTH:
            raise DocumentError(Remark(_("This is nested more than %(most)s deep.") % {"most": MAX_DEPTH}, line=line))
        if count > 3 * bounds.items:
            raise _too_much(line)
    return yaml.compose_all(text, yaml.SafeLoader)


def _too_much(line: int) -> DocumentError:
    message = _("The file holds too much. Does an alias (*name) repeat or contain itself?")
    return DocumentError(Remark(message, line=line))


def _json_problem(text: str) -> Remark | None:
    try:
        json.loads(text, parse_int=str)
    except json.JSONDecodeError as error:
        cause = _("it allows no comments") if text[error.pos : error.pos + 1] in ("/", "#") else error.msg
        message = _("This is not valid JSON: %(cause)s (column %(column)s).")
        return Remark(message % {"cause": cause, "column": error.colno}, line=error.lineno)
    except RecursionError:
        pass
    return None


def _yaml_problem(error: yaml.MarkedYAMLError, text: str) -> Remark:
    mark = error.problem_mark
    if mark and text[mark.index : mark.index + 1] == "\t":
        message = _("YAML does not allow a tab here. Use spaces.")
    elif mark and (odd := re.search("(^|:|-) *([\u00a0\u3000])", _lines_up_to(text, mark.line), re.MULTILINE)):
        message = _("In this line or the one before, replace the character U+%(number)s with a plain space.")
        message %= {"number": f"{ord(odd[2]):04X}"}
    else:
        context = f", {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
        message = _("This is not valid YAML: %(cause)s.") % {"cause": f"{error.problem}{context}"}
    return Remark(message, line=mark.line + 1 if mark else 1)


def _lines_up_to(text: str, line: int) -> str:
    """YAML often notices a mistake one line late."""
    return "\n".join(text.split("\n")[max(0, line - 1) : line + 1])


def _is_null(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and node.style is None and node.value in _NULLS


def _joined(node: yaml.ScalarNode) -> str:
    """JSON writes a rare character as two escapes, which YAML leaves apart."""
    return str(node.value).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


class _Builder:
    def __init__(self, source: Source, bounds: Bounds) -> None:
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
