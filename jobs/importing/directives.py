"""Finds a script's #SBATCH and #PBS lines, and splits them into options."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches

from django.utils.translation import gettext as _

from jobs.importing.outcome import Caveat, Concern, unreadable
from jobs.models import BatchSystem

MOST_WORDS = 2000

# sbatch takes an indented directive for a comment.
_MARKS = {BatchSystem.SLURM: re.compile(r"#SBATCH(?![A-Za-z])"), BatchSystem.PBS: re.compile(r"\s*#PBS(?![A-Za-z_])")}
_LOOKALIKE = re.compile(r"\s*[#\uff03]!?([A-Za-z]{2,8}|\$)\s+-")
_UP_TO_A_REMARK = re.compile(r"""(?:--container-image[= ][^\s'"]+|'[^']*'|"[^"]*"|\\.|[^#])*+""")
_OTHER_SCHEDULERS = ("BSUB", "MSUB", "PJM", "DSUB", "COBALT", "OAR", "$")
_ODD_DASHES = "\u2010\u2011\u2012\u2013\u2014\u2212\uff0d"


@dataclass(frozen=True)
class Directive:
    system: BatchSystem
    line: int
    words: list[str]


@dataclass(frozen=True)
class Option:
    name: str  # As the manual spells it, such as --nodes, -N or walltime.
    value: str
    line: int

    def __str__(self) -> str:
        joiner = " " if len(self.name) == 2 else "="
        return f"{self.name[:60]}{joiner}{self.value[:60]}" if self.value else self.name[:60]


@dataclass(frozen=True)
class Header:
    directives: list[Directive]
    warnings: list[Caveat]


def header_of(lines: list[str]) -> Header:
    header, first_command, words = Header([], []), 0, 0
    for number, line in _continued(lines):
        system = next((system for system, mark in _MARKS.items() if mark.match(line)), None)
        if system and first_command:
            message = _("This directive is ignored, as it comes after the first command, in line %(line)s. Move it up.")
            header.warnings.append(Caveat(number, message % {"line": first_command}, Concern.MISPLACED_DIRECTIVE))
        elif system:
            text = _without_remark(_MARKS[system].sub("", line, count=1), number, header)
            header.directives.append(Directive(system, number, _words(text, number)))
            if (words := words + len(header.directives[-1].words) + text.count(",")) > MOST_WORDS:
                raise unreadable(number, _("The directives have more than %(most)s words.") % {"most": MOST_WORDS})
        elif lookalike := _LOOKALIKE.match(line):
            header.warnings.extend(_about_lookalike(lookalike[1].upper(), number))
        elif line.strip() and not line.lstrip().startswith("#"):
            first_command = first_command or number
    return header


def _continued(lines: list[str]) -> Iterator[tuple[int, str]]:
    """PBS lets a backslash carry a directive over to the next line."""
    numbered = enumerate(lines, start=1)
    for number, line in numbered:
        while line.endswith("\\") and _MARKS[BatchSystem.PBS].match(line) and (more := next(numbered, None)):
            line = line[:-1] + re.sub(r"^\s*#PBS", "", more[1])
        yield number, line


def remark_start(directive: str) -> int:
    """Any # outside quotes begins a remark, except the one in an image's name as pyxis spells it."""
    found = _UP_TO_A_REMARK.match(directive)
    return found.end() if found else 0


def _without_remark(text: str, line: int, header: Header) -> str:
    kept, remark = text[: remark_start(text)], text[remark_start(text) :]
    if remark and kept and not kept[-1].isspace():
        message = _("The # in the middle of a word begins a remark. Put a space before it, or the value in quotes.")
        if re.search(r"\s-|=", remark):  # Options would be lost.
            raise unreadable(line, message)
        header.warnings.append(Caveat(line, message, Concern.ADAPTED))
    return kept


def _words(text: str, line: int) -> list[str]:
    try:
        words = shlex.split(re.sub("[\u00a0\u3000]", " ", text))
    except ValueError:
        raise unreadable(line, _("A quote is not closed, or the line ends in a backslash.")) from None
    if odd := next((word for word in words if word and word[0] in _ODD_DASHES), None):
        message = _("%(word)s begins with a typographic dash. Retype it with plain hyphens.")
        raise unreadable(line, message % {"word": odd[:60]})
    return words


def _about_lookalike(mark: str, line: int) -> Iterator[Caveat]:
    if mark in _OTHER_SCHEDULERS:
        message = _("Berth reads only #SBATCH and #PBS directives, so this one is ignored.")
        yield Caveat(line, message, Concern.UNKNOWN_DIRECTIVE)
    elif meant := get_close_matches(mark, ["SBATCH", "PBS"], n=1):
        message = _("This line is only a comment. To make it count, begin it with exactly #%(mark)s.")
        yield Caveat(line, message % {"mark": meant[0]}, Concern.MISPLACED_DIRECTIVE)
