"""Finds the commands in shell text, well enough to see which programs it calls. It takes linear time on any text."""

import re
from collections.abc import Iterator
from functools import lru_cache

Words = tuple[str, ...]

_QUOTED = r"""'[^']*+'?|"(?:\\.|[^"\\])*+"?"""  # A quote that is not closed takes the rest.
_TOKEN = re.compile(
    rf"""(?P<comment>\#[^\n]*+)|(?P<end>[\n;&|()`]+)|(?P<word>(?:{_QUOTED}|\\.|[^\s;&|()`'"\\])++)""", re.DOTALL
)
_HERE_DOCUMENT = re.compile(r"""(?<!<)<<-?[ \t]?['"]?([A-Za-z_]\w*+)""")
_ASSIGNMENT = re.compile(r"\w++\+?=")
_KEYWORDS = frozenset(("if", "then", "elif", "else", "while", "until", "do", "!", "{", "export", "local", "declare"))
_MAX_DEPTH = 3


@lru_cache(maxsize=16)  # The jobs of an array have the same command.
def list_commands(text: str) -> list[Words]:
    """Returns each simple command's words from its program on, without quotes.

    Text that may be run later counts too: a variable's value, a here-document, and the argument of -c or eval.
    """
    return [words for part in _split_here_documents(text.replace("\\\n", " ")) for words in _parse(part, 0)]


def without_comment(line: str) -> str:
    """Strips a shell comment. It sees only one line, so it misses quotes that began on an earlier line."""
    found = re.match(r"""(?:'[^']*'|"(?:\\.|[^"\\])*+"|\\.|(?<=\S)#|[^#])*+""", line)
    return found[0].strip() if found else ""


def _split_here_documents(text: str) -> Iterator[str]:
    """Cuts the text around each one, since a lone quote in it would swallow the lines that follow."""
    lines: list[str] = []
    end = None
    for line in text.split("\n"):
        lines.append(line)
        begins = None if end or line.lstrip().startswith("#") else _HERE_DOCUMENT.search(line)
        if begins or line.strip() == end:
            yield "\n".join(lines)
            lines, end = [], begins and begins[1]
    yield "\n".join(lines)


def _parse(text: str, depth: int) -> Iterator[Words]:
    words: list[str] = []
    inner: list[str] = []
    for token in _TOKEN.finditer(f"{text}\n") if depth <= _MAX_DEPTH else ():
        if token["end"]:
            yield from [tuple(words)] if words else ()
            yield from (found for each in inner for found in _parse(each, depth + 1))
            words, inner = [], []
        elif token["word"]:
            word = re.sub(_QUOTED, lambda quoted: quoted[0][1:-1], token["word"], flags=re.DOTALL)
            if not words and (assignment := _ASSIGNMENT.match(word)):
                inner.append(word[assignment.end() :])
            elif words or word not in _KEYWORDS:
                if words and re.fullmatch("-[a-z]?c|eval", words[-1]):
                    inner.append(word)
                elif "$(" in word:
                    inner.append(word.partition("$(")[2])
                words.append(word)
