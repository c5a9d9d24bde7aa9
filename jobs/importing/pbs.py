"""PBS Pro's chunks, Torque's nodes, and the amounts that either gives for the whole job."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from jobs.importing import common
from jobs.importing.builder import JobBuilder, required_value
from jobs.importing.common import (
    ABOUT_WHOLE_NODES,
    Amount,
    contradiction,
    devices_per_node,
    divide_rounding_up,
    require_agreement,
    set_size,
)
from jobs.importing.directives import (
    Directive,
    Option,
    is_placeholder,
    option_error,
    parse_bytes,
    parse_count,
    parse_pbs_time,
)
from jobs.importing.results import WarningCode, parse_error

MODEL_RESOURCES = ("gpu_model", "gpu_type", "gputype", "gpu_name", "accelerator_model")
# What each resource counts. Within a chunk it is for that chunk, and outside for the whole job.
_COUNTED = {
    **dict.fromkeys(("ngpus", "gpus", "gpu", "naccelerators", "npus", "nnpus"), "devices"),
    **dict.fromkeys(("ncpus", "procs"), "cpus"),
    "mem": "memory",
    "mpiprocs": "tasks",
}
SIZE_RESOURCES = ("select", "nodes", "nodect", "place", "ppn", "pmem", *_COUNTED)


@dataclass
class Chunks:
    """Chunks that are all alike."""

    count: Amount | None = None
    each: dict[str, Amount] = field(default_factory=dict)
    models: list[Option] = field(default_factory=list)
    features: list[Option] = field(default_factory=list)


def read_chunks(builder: JobBuilder, given: dict[str, Option]) -> Chunks:
    if "select" in given and "nodes" in given:
        raise contradiction(given["nodes"], given["select"])
    if (option := given.get("select") or given.get("nodes")) is None:
        return Chunks(Amount(parse_count(given["nodect"]), given["nodect"]) if "nodect" in given else None)
    kinds = [_chunks(builder, option, text) for text in option.value.split("+")]
    amounts = [({what: asked.amount for what, asked in kind.each.items()}, kind.models) for kind in kinds]
    if any(each != amounts[0] for each in amounts):
        raise option_error(option, _("A job's nodes are all alike. Give one kind of chunk."))
    count = Amount(sum(kind.count.amount for kind in kinds if kind.count), option)
    if "nodect" in given:
        require_agreement([count, Amount(parse_count(given["nodect"]), given["nodect"])])
    return Chunks(count, kinds[0].each, kinds[0].models, [each for kind in kinds for each in kind.features])


def read_size(builder: JobBuilder, given: dict[str, Option], chunks: Chunks) -> None:
    nodes, each = chunks.count, dict(chunks.each)
    if _is_packed(builder, given, chunks) and nodes:
        each = {what: Amount(asked.amount * nodes.amount, asked.option) for what, asked in each.items()}
        nodes = Amount(1, nodes.option)
    totals: dict[str, Amount] = {}
    for name in (name for name in given if name in _COUNTED):
        _note(totals, _COUNTED[name], _amount(given[name]))
    if not nodes and (total := totals.get("devices")):
        nodes = Amount(builder.nodes_for(total.amount, total.option), total.option)
    count = nodes.amount if nodes else 1
    for what, total in totals.items():
        _note(each, what, devices_per_node(total, count) if what == "devices" else divide_rounding_up(total, count))
    if option := given.get("ppn"):
        _note_cores(each, option)
    if option := given.get("pmem"):
        if "memory" in each:
            builder.ignore(option, _("The job's memory is taken from mem."))
        else:
            processes = each.get("tasks") or each.get("cpus")
            each["memory"] = Amount(parse_bytes(option, bare=1) * (processes.amount if processes else 1), option)
    set_size(builder, nodes=nodes, **{what: each.get(what) for what in ("devices", "cpus", "memory", "tasks")})


def _chunks(builder: JobBuilder, option: Option, text: str) -> Chunks:
    parts = text.split(":")
    if is_placeholder(text) or not all(parts):
        raise option_error(option, _("Write it as select=2:ncpus=8:ngpus=4, or as nodes=2:ppn=8:gpus=4."))
    # Without a count there is one chunk. Torque may then name a host.
    counted = not parts[0][0].isalpha() or (option.name == "select" and "=" not in parts[0])
    chunks = Chunks(Amount(parse_count(option, parts.pop(0)) if counted else 1, option))
    for part in parts:
        name, equals, value = part.partition("=")
        inner = Option(name.lower(), value, option.line)
        if not equals:
            chunks.features.append(Option(name, "", option.line))
        elif inner.name in ("walltime", "pmem", "place"):
            raise option_error(inner, _("It is for the whole job. Put a comma before it, not a colon."))
        elif inner.name in _COUNTED:
            _note(chunks.each, _COUNTED[inner.name], _amount(inner))
        elif inner.name == "ppn":
            _note_cores(chunks.each, inner)
        elif inner.name in MODEL_RESOURCES:
            chunks.models.append(inner)
        else:
            builder.unknown(inner, (*SIZE_RESOURCES, *MODEL_RESOURCES), SIZE_RESOURCES)
    return chunks


def _amount(option: Option) -> Amount:
    what = _COUNTED[option.name]
    return Amount(
        parse_bytes(option, bare=1) if what == "memory" else parse_count(option, least=int(what != "devices")), option
    )


def _note(amounts: dict[str, Amount], what: str, asked: Amount) -> None:
    amounts[what] = require_agreement([amounts.get(what), asked]) or asked


def _note_cores(amounts: dict[str, Amount], option: Option) -> None:
    """Torque's node file has a line for each core."""
    for what in ("cpus", "tasks"):
        _note(amounts, what, Amount(parse_count(option), option))


def _is_packed(builder: JobBuilder, given: dict[str, Option], chunks: Chunks) -> bool:
    place = given.get("place")
    words = place.value.lower().split(":") if place else []
    for word in words:
        if place and word not in ("pack", "scatter", "vscatter", "free", "shared"):
            if not word.startswith(("excl", "group=")):
                raise option_error(place, _("Write place=scatter or place=pack."))
            builder.ignore(Option("place", word, place.line), str(ABOUT_WHOLE_NODES) if "excl" in word else "")
    several = chunks.count and chunks.count.amount > 1
    if several and "select" in given and not {"pack", "scatter", "vscatter"} & set(words):
        message = _("Each chunk gets a node of its own. To put them all on one, add -l place=pack.")
        builder.warn(given["select"], message, WarningCode.ADAPTED)
    return "pack" in words


# What each #PBS option means for the job, in PBS Pro and in Torque.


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


def read_pbs(builder: JobBuilder, directives: Iterable[Directive]) -> None:
    given: dict[str, Option] = {}
    for directive in directives:
        with builder.essential():
            for option in _options_of(builder, directive):
                if option.name in ("-v", "depend"):  # These add up.
                    with builder.dispensable():
                        (common.read_variables if option.name == "-v" else common.read_dependencies)(builder, option)
                else:
                    builder.keep_last(given, option)
    for name in sorted(given.keys() & {"-A", "-P"}):
        builder.name_project(given[name])
    with builder.essential():
        _read_type_and_size(builder, given)
    if walltime := given.get("walltime"):
        with builder.essential():
            common.read_time(builder, walltime, parse_pbs_time(walltime))
    with builder.essential():
        _read_array(builder, given)
    for option in (each for name, each in given.items() if name not in _READ_APART):
        with builder.dispensable():
            _read_other(builder, option)


def _options_of(builder: JobBuilder, directive: Directive) -> Iterator[Option]:
    """Each resource of -l and each attribute of -W is an option of its own."""
    words, last, line = deque(directive.words), "-l", directive.line
    while words:
        word = words.popleft()
        if not re.match("-[A-Za-z]", word) or word[1] not in _FLAGS + _WITH_VALUE:
            advice = _("This is no option. Put a value with spaces in quotes, and a remark after #.")
            if last in ("-l", "-J", "-t") or "=" in word:
                raise parse_error(line, f"{word[:60]}: {advice}")
            builder.ignore(Option(word, "", line), advice)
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
            yield from _resources(builder, Option(last, value, line))
        elif last == "-W":
            yield from _attributes(builder, Option(last, value, line))
        elif last == "-L":
            raise parse_error(line, _("Berth does not read -L. Write -l nodes=2:ppn=8:gpus=4."))
        else:
            yield Option(last, value, line)


def _resources(builder: JobBuilder, option: Option) -> Iterator[Option]:
    if not option.value.strip(","):
        builder.ignore(option, _("It has no value."))
    for text in filter(None, map(str.strip, option.value.split(","))):
        name, _equals, value = text.partition("=")
        resource = Option(name.lower(), value, option.line)
        _refuse_moabs_gpus(resource, text)
        if resource.name in _RESOURCES:
            yield resource
        else:
            builder.unknown(resource, _RESOURCES, _SIZING)


def _attributes(builder: JobBuilder, option: Option) -> Iterator[Option]:
    for text in re.split(r",(?=\w+=)", option.value):
        name, _equals, value = text.partition("=")
        _refuse_moabs_gpus(Option(option.name, text, option.line), text)
        if name in ("depend", "max_run_subjobs"):
            yield Option(name, value, option.line)
        else:
            builder.ignore(Option(option.name, text, option.line))


def _refuse_moabs_gpus(option: Option, text: str) -> None:
    if re.search(r"gres[=:]gpu", text, re.IGNORECASE):
        raise option_error(option, _("Write it as select=2:ncpus=8:ngpus=4, or as nodes=2:ppn=8:gpus=4."))


def _read_type_and_size(builder: JobBuilder, given: dict[str, Option]) -> None:
    chunks = read_chunks(builder, given)
    for option in (*chunks.models, *(given[name] for name in MODEL_RESOURCES if name in given)):
        builder.name_model(option, option.value)
    for option in (*chunks.features, *filter(None, [given.get("feature")])):
        builder.name_feature(option, option.value or option.name)
    if queue := given.get("-q"):
        builder.name_queue(queue, queue.value.partition("@")[0])
    read_size(builder, given, chunks)


def _read_array(builder: JobBuilder, given: dict[str, Option]) -> None:
    array, cap = given.get("-J") or given.get("-t"), given.get("max_run_subjobs")
    if "-J" in given and "-t" in given:
        builder.ignore(given["-t"], _("Line %(line)s sets it again.") % {"line": given["-J"].line})
    if array:
        common.read_array(builder, array)
    if cap and array:
        builder.set("arrayMaxRunning", parse_count(cap), cap)
    elif cap:
        builder.ignore(cap, _("The job is no array."))


def _read_other(builder: JobBuilder, option: Option) -> None:
    match option.name:
        case "-N":
            builder.set("name", required_value(option), option)
        case "-d" | "-w":
            builder.set("workingDirectory", required_value(option), option)
        case "-p":
            common.read_priority(builder, option)
        case "-S":
            builder.shell = Option(option.name, required_value(option).partition("@")[0], option.line)
        case "-r" if option.value == "n":
            builder.set("retries", 0, option)
        case _:
            builder.ignore(option, str(_ADVICE.get(option.name, "")))
