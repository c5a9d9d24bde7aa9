"""Bytes to items. JSON is read as the YAML that it is, which gives it line numbers too."""

import codecs
import json
import re
from collections.abc import Iterator
from pathlib import Path

import yaml

from berth.site.items import Item, SiteError, Source, path_to

MAX_BYTES = 2 * 2**20
MAX_DEPTH = 20
MAX_ITEMS = 300_000  # Counted with aliases written out.
UNDECODABLE = "\ufffd"

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # Before UTF-16's, with which it begins.
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_NULLS = ("", "~", "null", "Null", "NULL")


def read_site(content: bytes, *, folder: Path) -> Item:
    """`folder` is what relative paths in the file start from."""
    if len(content) > MAX_BYTES:
        raise SiteError(f"The file is larger than {MAX_BYTES // 2**20} MiB. Split it, and apply the parts in turn.")
    text = re.sub(r"\r+\n?", "\n", _decode(content)).lstrip("\ufeff")
    is_json = text.lstrip().startswith(("{", "//", "/*"))
    if is_json:
        text = text.replace("\t", " ")
    try:
        documents = [node for node in _compose(text) if not _is_null(node)]
    except yaml.MarkedYAMLError as error:
        raise SiteError((is_json and _json_problem(text)) or _yaml_problem(error, text)) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise SiteError(f"line {line}: There is a control character (U+{error.character:04X}). Remove it.") from None
    except (ValueError, OverflowError):
        raise SiteError("A \\U escape in the file is no character. Put text with backslashes in 'quotes'.") from None
    if not documents:
        raise SiteError("The file is empty.")
    if len(documents) > 1:
        raise SiteError(f"line {documents[1].start_mark.line + 1}: A second document begins. Join it to the first.")
    return _Builder(Source(folder)).build(documents[0], "", documents[0].start_mark.line + 1, 0)


def _decode(content: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if content.startswith(mark):
            return content.decode(encoding, errors="replace")
    if b"\0" in content[:2]:
        return content.decode("utf-16-le" if content[0] else "utf-16-be", errors="replace")
    try:
        return content.decode()
    except UnicodeDecodeError:
        # GBK cannot be told from Latin-1. In comments it does not matter; a value that holds any is refused later.
        return content.removeprefix(codecs.BOM_UTF8).decode("ascii", errors="replace")


def _compose(text: str) -> Iterator[yaml.Node]:
    depth = 0
    for event in yaml.parse(text, yaml.SafeLoader):  # Composing recurses, so the depth is measured first.
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MAX_DEPTH and event.start_mark:
            raise SiteError(f"line {event.start_mark.line + 1}: This is nested more than {MAX_DEPTH} deep.")
    return yaml.compose_all(text, yaml.SafeLoader)


def _json_problem(text: str) -> str:
    try:
        json.loads(text, parse_int=str)
    except json.JSONDecodeError as error:
        cause = "it allows no comments" if text[error.pos : error.pos + 1] in ("/", "#") else error.msg
        return f"line {error.lineno}: This is not valid JSON: {cause} (column {error.colno})."
    except RecursionError:
        pass
    return ""


def _yaml_problem(error: yaml.MarkedYAMLError, text: str) -> str:
    mark = error.problem_mark
    if mark and text[mark.index : mark.index + 1] == "\t":
        return f"line {mark.line + 1}: YAML does not allow a tab here. Use spaces."
    if mark and (odd := re.search("(^|:|-) *([\u00a0\u3000])", _lines_up_to(text, mark.line), re.MULTILINE)):
        return f"line {mark.line + 1} or the one before: Replace the character U+{ord(odd[2]):04X} with a plain space."
    context = f", {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
    return f"line {mark.line + 1 if mark else 1}: This is not valid YAML: {error.problem}{context}."


def _lines_up_to(text: str, line: int) -> str:
    """YAML often notices a mistake one line late."""
    return "\n".join(text.split("\n")[max(0, line - 1) : line + 1])


def _is_null(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and node.style is None and node.value in _NULLS


def _text_of(node: yaml.ScalarNode) -> str:
    """JSON writes a rare character as two escapes, which YAML leaves apart."""
    return str(node.value).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


class _Builder:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._count = 0

    def build(self, node: yaml.Node, path: str, line: int, depth: int) -> Item:
        self._count += 1
        if depth > MAX_DEPTH or self._count > MAX_ITEMS:
            raise SiteError(f"line {line}: The file holds too much. Does an alias (*name) repeat or contain itself?")
        item = Item(None, path, line, self._source)
        if not node.tag.startswith("tag:yaml.org,2002:") or ":python/" in node.tag:
            item.error(f"Tags such as {node.tag[:40]} mean nothing here. If this is text, put it in quotes.")
        if isinstance(node, yaml.SequenceNode):
            item.value = [
                self.build(each, f"{path}[{index}]", each.start_mark.line + 1, depth + 1)
                for index, each in enumerate(node.value)
            ]
        elif isinstance(node, yaml.MappingNode):
            item.value = self._mapping(node, item, depth + 1)
        elif isinstance(node, yaml.ScalarNode) and not _is_null(node):
            item.value = _text_of(node)
        return item

    def _mapping(self, node: yaml.MappingNode, parent: Item, depth: int) -> dict[str, Item]:
        own: dict[str, Item] = {}
        merged: dict[str, Item] = {}
        for key_node, value_node in node.value:
            line = key_node.start_mark.line + 1
            if not isinstance(key_node, yaml.ScalarNode):
                parent.error("A key must be plain text. Is this a template that was not filled in?")
            elif key_node.tag.endswith(":merge"):
                for other in value_node.value if isinstance(value_node, yaml.SequenceNode) else [value_node]:
                    keys = self.build(other, parent.path, line, depth).value
                    if isinstance(keys, dict):
                        merged = keys | merged
                    else:
                        parent.error("Only keys with values can be merged with <<.")
            else:
                key = _text_of(key_node)
                item = self.build(value_node, path_to(parent.path, key), line, depth)
                if own.setdefault(key, item) is not item:
                    item.error(f"This key is also on line {own[key].line}.")
        return merged | own
