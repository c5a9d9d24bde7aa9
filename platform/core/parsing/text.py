"""Bytes to text, however an editor saved them."""

import codecs
import re

UNDECODABLE = "\ufffd"

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # Before UTF-16's, with which it begins.
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def decode_text(content: bytes | str) -> str:
    """With Unix line ends and no byte-order mark. What cannot be decoded is `UNDECODABLE`."""
    text = _decode(content) if isinstance(content, bytes) else content
    return re.sub(r"\r+\n?", "\n", text).lstrip("\ufeff")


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
