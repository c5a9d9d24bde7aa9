"""Finds a script's #SBATCH and #PBS lines, and parses the values of their options."""

import math
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

from django.utils.translation import gettext as _

from core.suggestions import closest_name
from jobs.importing.results import ParseError, ParseWarning, WarningCode, parse_error
from jobs.models import BatchSystem

MAX_WORDS = 2000
MIB = 2**20

# sbatch treats an indented directive as a comment.
_PREFIXES = {
    BatchSystem.SLURM: re.compile(r"#SBATCH(?![A-Za-z])"),
    BatchSystem.PBS: re.compile(r"\s*#PBS(?![A-Za-z_])"),
}
_LOOKALIKE = re.compile(r"\s*[#\uff03]!?([A-Za-z]{2,8}|\$)\s+-")
_UP_TO_COMMENT = re.compile(r"""(?:--container-image[= ][^\s'"]+|'[^']*'|"[^"]*"|\\.|[^#])*+""")
_OTHER_SCHEDULERS = ("BSUB", "MSUB", "PJM", "DSUB", "COBALT", "OAR", "$")
_TYPOGRAPHIC_DASHES = "\u2010\u2011\u2012\u2013\u2014\u2212\uff0d"

_AMOUNT = re.compile(r"([0-9]{1,15}(?:\.[0-9]{1,9})?)(?:([kmgtp])i?)?([bw])?", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"<.*>|\{\{.*\}\}|\$[{(A-Za-z_]")


@dataclass(frozen=True)
class Directive:
    system: BatchSystem
    line: int
    words: list[str]


@dataclass(frozen=True)
class Option:
    """One option of a directive. The methods that parse its value raise a ParseError at its line."""

    name: str  # The name is spelt as in the manual, such as --nodes, -N or walltime.
    value: str
    line: int

    def __str__(self) -> str:
        joiner = " " if len(self.name) == 2 else "="
        return f"{self.name[:60]}{joiner}{self.value[:60]}" if self.value else self.name[:60]

    def error(self, advice: str) -> ParseError:
        """If the value is a placeholder, the error says so instead of giving `advice`."""
        if is_placeholder(self.value):
            advice = _(
                "This looks like a placeholder or a variable, and directives expand none. Write the value itself."
            )
        return parse_error(self.line, f"{self}: {advice}")

    def contradiction(self, other: "Option") -> ParseError:
        message = _("It contradicts %(other)s in line %(line)s. Keep one of them.")
        return self.error(message % {"other": other, "line": other.line})

    def required_value(self) -> str:
        if not self.value or is_placeholder(self.value):
            raise self.error(_("It has no value."))
        return self.value

    def parse_count(self, text: str | None = None, *, least: int = 1) -> int:
        """Parses the value, or `text`, which is a part of it."""
        # Some programs write 8 as 8.0, but 1.000 may mean a thousand.
        found = re.fullmatch(r"([0-9]{1,9})(\.00?)?", self.value if text is None else text)
        if found is None or int(found[1]) < least:
            raise self.error(_("Write a whole number, at least %(least)s.") % {"least": least})
        return int(found[1])

    def parse_bytes(self, *, bare: int) -> int:
        """Units are powers of 1024. A number without a unit is multiplied by `bare`."""
        if (found := _AMOUNT.fullmatch(self.value)) is None:
            raise self.error(_("Write an amount of memory, such as 64GB or 512MB."))
        prefix, unit = (found[2] or "").lower(), (found[3] or "").lower()
        scale = 1024 ** ("kmgtp".index(prefix) + 1) if prefix else 1 if unit else bare
        amount = math.ceil(Fraction(found[1]) * scale * (8 if unit == "w" else 1))
        if 0 < amount < MIB:
            raise self.error(_("That is %(count)s bytes. Add a unit, as in 64GB.") % {"count": amount})
        return amount


@dataclass(frozen=True)
class Header:
    directives: list[Directive]
    warnings: list[ParseWarning]


def parse_header(lines: list[str]) -> Header:
    header, first_command, words = Header([], []), 0, 0
    for number, line in _join_continued_lines(lines):
        system = next((system for system, mark in _PREFIXES.items() if mark.match(line)), None)
        if system and first_command:
            message = _("This directive is ignored, as it comes after the first command, in line %(line)s. Move it up.")
            message %= {"line": first_command}
            header.warnings.append(ParseWarning(number, message, WarningCode.MISPLACED_DIRECTIVE))
        elif system:
            text = _strip_comment(_PREFIXES[system].sub("", line, count=1), number, header)
            header.directives.append(Directive(system, number, _split_words(text, number)))
            if (words := words + len(header.directives[-1].words) + text.count(",")) > MAX_WORDS:
                raise parse_error(number, _("The directives have more than %(most)s words.") % {"most": MAX_WORDS})
        elif lookalike := _LOOKALIKE.match(line):
            header.warnings.extend(_lookalike_warnings(lookalike[1].upper(), number))
        elif line.strip() and not line.lstrip().startswith("#"):
            first_command = first_command or number
    return header


def _join_continued_lines(lines: list[str]) -> Iterator[tuple[int, str]]:
    """Yields numbered lines. In PBS, a backslash continues a directive on the next line."""
    numbered = enumerate(lines, start=1)
    for number, line in numbered:
        while line.endswith("\\") and _PREFIXES[BatchSystem.PBS].match(line) and (more := next(numbered, None)):
            line = line[:-1] + re.sub(r"^\s*#PBS", "", more[1])
        yield number, line


def comment_start(directive: str) -> int:
    """Returns where a directive's comment starts: at any # outside quotes, except in an image name for pyxis."""
    found = _UP_TO_COMMENT.match(directive)
    return found.end() if found else 0


def _strip_comment(text: str, line: int, header: Header) -> str:
    options, comment = text[: comment_start(text)], text[comment_start(text) :]
    if comment and options and not options[-1].isspace():
        message = _("The # in the middle of a word begins a comment. Put a space before it, or the value in quotes.")
        if re.search(r"\s-|=", comment):  # The comment would swallow further options.
            raise parse_error(line, message)
        header.warnings.append(ParseWarning(line, message, WarningCode.ADAPTED))
    return options


def _split_words(text: str, line: int) -> list[str]:
    try:
        words = shlex.split(re.sub("[\u00a0\u3000]", " ", text))
    except ValueError:
        raise parse_error(line, _("A quote is not closed, or the line ends in a backslash.")) from None
    if odd := next((word for word in words if word and word[0] in _TYPOGRAPHIC_DASHES), None):
        message = _("%(word)s begins with a typographic dash. Retype it with plain hyphens.")
        raise parse_error(line, message % {"word": odd[:60]})
    return words


def _lookalike_warnings(mark: str, line: int) -> Iterator[ParseWarning]:
    if mark in _OTHER_SCHEDULERS:
        message = _("Berth reads only #SBATCH and #PBS directives, so this one is ignored.")
        yield ParseWarning(line, message, WarningCode.UNKNOWN_DIRECTIVE)
    elif meant := closest_name(mark, ["SBATCH", "PBS"]):
        message = _("This line is only a comment. To make it count, begin it with exactly #%(mark)s.")
        yield ParseWarning(line, message % {"mark": meant}, WarningCode.MISPLACED_DIRECTIVE)


def is_placeholder(text: str) -> bool:
    return _PLACEHOLDER.search(text[:200]) is not None
