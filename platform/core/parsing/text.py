"""Turns a file's bytes into text. Every format that Berth reads uses `decode_text`."""

import math
import re

from charset_normalizer import from_bytes

UNDECODABLE = "\N{REPLACEMENT CHARACTER}"

# Among the encodings that charset-normalizer finds possible, the lowest rank wins, and its own order breaks ties.
# Its order alone would read some valid UTF-8 as GBK, and many short GBK files as Windows-1252. It tries utf_16 and
# utf_32 only after a byte-order mark. gb2312 is the common part of GBK, in which accented letters are rarely valid.
_RANKS = {"utf_8": 0, "utf_16": 0, "gb2312": 1, "gb18030": 2, "cp1252": 2}
# Almost any bytes are valid UTF-16, and ASCII in UTF-16 is valid UTF-8, so a file full of NULs has its own candidates.
_WIDE_RANKS = {"utf_16": 0, "utf_32": 0, "utf_16_le": 1, "utf_16_be": 1}


def decode_text(content: bytes) -> str:
    """Returns normalized text. If no encoding fits, each byte outside ASCII becomes `UNDECODABLE`."""
    ranks = _WIDE_RANKS if content.count(0) > len(content) // 10 else _RANKS
    # With a finite threshold, the library would reject valid UTF-8 that has many symbols.
    matches = from_bytes(content, cp_isolation=list(ranks), threshold=math.inf, preemptive_behaviour=False)
    possible = [name for match in matches for name in match.could_be_from_charset]
    encoding = min(possible, key=ranks.__getitem__, default="ascii")
    # Python's gb2312 codec maps two punctuation marks differently from Windows, and gb18030 includes all of it.
    return normalize_text(content.decode(encoding.replace("gb2312", "gb18030"), errors="replace"))


def normalize_text(text: str) -> str:
    """Returns the text with Unix line ends and no byte-order mark."""
    return re.sub(r"\r+\n?", "\n", text).lstrip("\ufeff")
