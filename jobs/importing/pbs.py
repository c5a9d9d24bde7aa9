"""What each #PBS option means for the job, in PBS Pro and in Torque."""

import re
from collections import deque
from collections.abc import Iterable, Iterator

from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from jobs.importing import common
from jobs.importing.directives import Directive, Option
from jobs.importing.findings import Findings, filled
from jobs.importing.outcome import unreadable
from jobs.importing.pbs_size import MODEL_RESOURCES, SIZE_RESOURCES, read_chunks, read_size
from jobs.importing.units import count_of, pbs_seconds, refusal

_FLAGS = "fGhInVXxz"
_WITH_VALUE = "AabCcDdeFJjKkLlMmNoPpqRrSTtuvWw"
_SIZING = (*SIZE_RESOURCES, "walltime")
_RESOURCES = (*_SIZING, *MODEL_RESOURCES, "feature", "vmem", "pvmem", "cput", "pcput", "file", "ompthreads")
_ABOUT_VIRTUAL_MEMORY = gettext_lazy("Berth limits only real memory. Give that as mem.")
_ADVICE = {
    **dict.fromkeys(("-o", "-e", "-j", "-k", "-R"), common.ABOUT_LOGS),
    **dict.fromkeys(("-m", "-M"), common.ABOUT_MAIL),
    **dict.fromkeys(("vmem", "pvmem"), _ABOUT_VIRTUAL_MEMORY),
    "-r": common.ABOUT_RERUNS,
    "-h": common.ABOUT_HOLDS,
    "-n": common.ABOUT_WHOLE_NODES,
    "-V": common.ABOUT_SHELL_VARIABLES,
}
_READ_APART = frozenset((*_SIZING, *MODEL_RESOURCES, "feature", "-A", "-P", "-q", "-J", "-t", "max_run_subjobs"))


def read_pbs(findings: Findings, directives: Iterable[Directive]) -> None:
    given: dict[str, Option] = {}
    for directive in directives:
        with findings.essential():
            for option in _options_of(findings, directive):
                if option.name in ("-v", "depend"):  # These add up.
                    with findings.dispensable():
                        (common.read_variables if option.name == "-v" else common.read_dependencies)(findings, option)
                else:
                    findings.keep_last(given, option)
    for name in sorted(given.keys() & {"-A", "-P"}):
        findings.name_project(given[name])
    with findings.essential():
        _read_type_and_size(findings, given)
    if walltime := given.get("walltime"):
        with findings.essential():
            common.read_time(findings, walltime, pbs_seconds(walltime))
    with findings.essential():
        _read_array(findings, given)
    for option in (each for name, each in given.items() if name not in _READ_APART):
        with findings.dispensable():
            _read_other(findings, option)


def _options_of(findings: Findings, directive: Directive) -> Iterator[Option]:
    """Each resource of -l and each attribute of -W is an option of its own."""
    words, last, line = deque(directive.words), "-l", directive.line
    while words:
        word = words.popleft()
        if not re.match("-[A-Za-z]", word) or word[1] not in _FLAGS + _WITH_VALUE:
            advice = _("This is no option. Put a value with spaces in quotes, and a remark after #.")
            if last in ("-l", "-J", "-t") or "=" in word:
                raise unreadable(line, f"{word[:60]}: {advice}")
            findings.ignore(Option(word, "", line), advice)
            continue
        last, value = word[:2], word[2:]
        if word[1] in _FLAGS and value:
            words.appendleft(f"-{value}")
            value = ""
        elif word[1] in _WITH_VALUE and not value and words and not re.match("-[A-Za-z]", words[0]):
            value = words.popleft()
        while last in ("-l", "-v") and value.endswith(",") and words and not words[0].startswith("-"):
            value += words.popleft()
        if last == "-l":
            yield from _resources(findings, Option(last, value, line))
        elif last == "-W":
            yield from _attributes(findings, Option(last, value, line))
        elif last == "-L":
            raise unreadable(line, _("Berth does not read -L. Write -l nodes=2:ppn=8:gpus=4."))
        else:
            yield Option(last, value, line)


def _resources(findings: Findings, option: Option) -> Iterator[Option]:
    if not option.value.strip(","):
        findings.ignore(option, _("It has no value."))
    for text in filter(None, map(str.strip, option.value.split(","))):
        name, _equals, value = text.partition("=")
        resource = Option(name.lower(), value, option.line)
        _refuse_moabs_gpus(resource, text)
        if resource.name in _RESOURCES:
            yield resource
        else:
            findings.unknown(resource, _RESOURCES, _SIZING)


def _attributes(findings: Findings, option: Option) -> Iterator[Option]:
    for text in re.split(r",(?=\w+=)", option.value):
        name, _equals, value = text.partition("=")
        _refuse_moabs_gpus(Option(option.name, text, option.line), text)
        if name in ("depend", "max_run_subjobs"):
            yield Option(name, value, option.line)
        else:
            findings.ignore(Option(option.name, text, option.line))


def _refuse_moabs_gpus(option: Option, text: str) -> None:
    if re.search(r"gres[=:]gpu", text, re.IGNORECASE):
        raise refusal(option, _("Write it as select=2:ncpus=8:ngpus=4, or as nodes=2:ppn=8:gpus=4."))


def _read_type_and_size(findings: Findings, given: dict[str, Option]) -> None:
    chunks = read_chunks(findings, given)
    for option in (*chunks.models, *(given[name] for name in MODEL_RESOURCES if name in given)):
        findings.name_model(option, option.value)
    for option in (*chunks.features, *filter(None, [given.get("feature")])):
        findings.name_feature(option, option.value or option.name)
    if queue := given.get("-q"):
        findings.name_queue(queue, queue.value.partition("@")[0])
    read_size(findings, given, chunks)


def _read_array(findings: Findings, given: dict[str, Option]) -> None:
    array, cap = given.get("-J") or given.get("-t"), given.get("max_run_subjobs")
    if "-J" in given and "-t" in given:
        findings.ignore(given["-t"], _("Line %(line)s sets it again.") % {"line": given["-J"].line})
    if array:
        common.read_array(findings, array)
    if cap and array:
        findings.set("arrayMaxRunning", count_of(cap), cap)
    elif cap:
        findings.ignore(cap, _("The job is no array."))


def _read_other(findings: Findings, option: Option) -> None:
    match option.name:
        case "-N":
            findings.set("name", filled(option), option)
        case "-d" | "-w":
            findings.set("workingDirectory", filled(option), option)
        case "-p":
            common.read_priority(findings, option)
        case "-S":
            findings.shell = Option(option.name, filled(option).partition("@")[0], option.line)
        case "-r" if option.value == "n":
            findings.set("retries", 0, option)
        case _:
            findings.ignore(option, str(_ADVICE.get(option.name, "")))
