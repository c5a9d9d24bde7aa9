"""Finds a script's #SBATCH and #PBS lines, and splits them into options."""

import math
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from fractions import Fraction

from django.utils.translation import gettext as _

from jobs.importing.results import ParseError, ParseWarning, WarningCode, parse_error
from jobs.models import BatchSystem

MAX_WORDS = 2000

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
    warnings: list[ParseWarning]


def parse_header(lines: list[str]) -> Header:
    header, first_command, words = Header([], []), 0, 0
    for number, line in _continued(lines):
        system = next((system for system, mark in _MARKS.items() if mark.match(line)), None)
        if system and first_command:
            message = _("This directive is ignored, as it comes after the first command, in line %(line)s. Move it up.")
            header.warnings.append(
                ParseWarning(number, message % {"line": first_command}, WarningCode.MISPLACED_DIRECTIVE)
            )
        elif system:
            text = _without_remark(_MARKS[system].sub("", line, count=1), number, header)
            header.directives.append(Directive(system, number, _words(text, number)))
            if (words := words + len(header.directives[-1].words) + text.count(",")) > MAX_WORDS:
                raise parse_error(number, _("The directives have more than %(most)s words.") % {"most": MAX_WORDS})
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


def comment_start(directive: str) -> int:
    """Any # outside quotes begins a remark, except the one in an image's name as pyxis spells it."""
    found = _UP_TO_A_REMARK.match(directive)
    return found.end() if found else 0


def _without_remark(text: str, line: int, header: Header) -> str:
    kept, remark = text[: comment_start(text)], text[comment_start(text) :]
    if remark and kept and not kept[-1].isspace():
        message = _("The # in the middle of a word begins a remark. Put a space before it, or the value in quotes.")
        if re.search(r"\s-|=", remark):  # Options would be lost.
            raise parse_error(line, message)
        header.warnings.append(ParseWarning(line, message, WarningCode.ADAPTED))
    return kept


def _words(text: str, line: int) -> list[str]:
    try:
        words = shlex.split(re.sub("[\u00a0\u3000]", " ", text))
    except ValueError:
        raise parse_error(line, _("A quote is not closed, or the line ends in a backslash.")) from None
    if odd := next((word for word in words if word and word[0] in _ODD_DASHES), None):
        message = _("%(word)s begins with a typographic dash. Retype it with plain hyphens.")
        raise parse_error(line, message % {"word": odd[:60]})
    return words


def _about_lookalike(mark: str, line: int) -> Iterator[ParseWarning]:
    if mark in _OTHER_SCHEDULERS:
        message = _("Berth reads only #SBATCH and #PBS directives, so this one is ignored.")
        yield ParseWarning(line, message, WarningCode.UNKNOWN_DIRECTIVE)
    elif meant := get_close_matches(mark, ["SBATCH", "PBS"], n=1):
        message = _("This line is only a comment. To make it count, begin it with exactly #%(mark)s.")
        yield ParseWarning(line, message % {"mark": meant[0]}, WarningCode.MISPLACED_DIRECTIVE)


# The values of directives. Each function raises `ParseError`, naming the option's line.


MIB = 2**20

_AMOUNT = re.compile(r"([0-9]{1,15}(?:\.[0-9]{1,9})?)(?:([kmgtp])i?)?([bw])?", re.IGNORECASE)
_SLURM_TIME = re.compile(r"(?:([0-9]{1,9})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})")
_PBS_TIME = re.compile(r"([0-9]{1,9}(?::[0-9]{1,9}){0,3})(?:\.[0-9]{1,9})?")
_HOSTS = re.compile(r"([^,\[\]]*)(?:\[([0-9,-]+)\]([^,\[\]]*))?(?:,|\Z)")
_PLACEHOLDER = re.compile(r"<.*>|\{\{.*\}\}|\$[{(A-Za-z_]")
_MOST_HOSTS = 1000


def option_error(option: Option, advice: str) -> ParseError:
    if is_placeholder(option.value):
        advice = placeholder_advice()
    return parse_error(option.line, f"{option}: {advice}")


def is_placeholder(text: str) -> bool:
    return _PLACEHOLDER.search(text[:200]) is not None


def placeholder_advice() -> str:
    return _("This looks like a placeholder or a variable, and directives expand none. Write the value itself.")


def parse_count(option: Option, text: str | None = None, *, least: int = 1) -> int:
    """`text` is a part of the option's value. 8.0 is how some programs write 8, but 1.000 may be a thousand."""
    found = re.fullmatch(r"([0-9]{1,9})(\.00?)?", option.value if text is None else text)
    if found is None or int(found[1]) < least:
        raise option_error(option, _("Write a whole number, at least %(least)s.") % {"least": least})
    return int(found[1])


def parse_bytes(option: Option, *, bare: int) -> int:
    """Units are powers of 1024. `bare` is the bytes that a number without one stands for."""
    if (found := _AMOUNT.fullmatch(option.value)) is None:
        raise option_error(option, _("Write an amount of memory, such as 64GB or 512MB."))
    prefix, unit = (found[2] or "").lower(), (found[3] or "").lower()
    scale = 1024 ** ("kmgtp".index(prefix) + 1) if prefix else 1 if unit else bare
    amount = math.ceil(Fraction(found[1]) * scale * (8 if unit == "w" else 1))
    if 0 < amount < MIB:
        raise option_error(option, _("That is %(count)s bytes. Add a unit, as in 64GB.") % {"count": amount})
    return amount


def format_memory(size: int) -> str:
    mib = math.ceil(Fraction(size, MIB))
    return f"{mib}Mi" if mib % 1024 else f"{mib // 1024}Gi"


def parse_slurm_time(option: Option) -> int:
    """0 is no limit."""
    if option.value.lower() in ("infinite", "unlimited", "-1"):
        return 0
    if (found := _SLURM_TIME.fullmatch(option.value)) is None:
        raise option_error(option, _("Write minutes, or a time such as 12:00:00 or 2-00:00:00."))
    parts = [int(part) for part in found[2].split(":")]
    units = (3600, 60, 1) if found[1] or len(parts) == 3 else (60, 1)
    return int(found[1] or 0) * 86400 + sum(part * unit for part, unit in zip(parts, units, strict=False))


def parse_pbs_time(option: Option) -> int:
    if (found := _PBS_TIME.fullmatch(option.value)) is None:
        raise option_error(option, _("Write seconds, or a time such as 12:00:00."))
    parts = reversed(found[1].split(":"))
    return sum(int(part) * unit for part, unit in zip(parts, (1, 60, 3600, 86400), strict=False))


def parse_hosts(option: Option) -> list[str]:
    """Slurm's `a,n[01-03,7]`."""
    hosts: list[str] = []
    position, advice = 0, _("Write up to %(most)s nodes, as in a,b or n[01-04].") % {"most": _MOST_HOSTS}
    while position < len(option.value):
        if (found := _HOSTS.match(option.value, position)) is None:
            raise option_error(option, advice)
        position = found.end()
        for span in found[2].split(",") if found[2] else ():
            ends = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", span)
            numbers = range(int(ends[1]), int(ends[2] or ends[1]) + 1) if ends else ()
            if not ends or not 0 < len(numbers) <= _MOST_HOSTS - len(hosts):
                raise option_error(option, advice)
            hosts += [f"{found[1]}{number:0{len(ends[1])}}{found[3]}" for number in numbers]
        if found[1] and not found[2]:
            hosts.append(found[1])
    return hosts
