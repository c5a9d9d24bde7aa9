"""Reads #PBS options, in the syntax of PBS Pro or Torque, into a job's fields."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from jobs.importing import common
from jobs.importing.builder import JobBuilder
from jobs.importing.common import Amount, devices_per_node, read_count, require_agreement, set_size
from jobs.importing.directives import Directive, Option, is_placeholder
from jobs.importing.results import WarningCode, parse_error

_TIME = re.compile(r"([0-9]{1,9}(?::[0-9]{1,9}){0,3})(?:\.[0-9]{1,9})?")
_FLAGS = "fGhInVXxz"
_WITH_VALUE = "AabCcDdeFJjKkLlMmNoPpqRrSTtuvWw"
_MODEL_RESOURCES = ("gpu_model", "gpu_type", "gputype", "gpu_name", "accelerator_model")
# This maps each resource to what it counts. Inside a chunk, an amount is for that chunk. Outside, it is for the job.
_COUNTED = {
    **dict.fromkeys(("ngpus", "gpus", "gpu", "naccelerators", "npus", "nnpus"), "devices"),
    **dict.fromkeys(("ncpus", "procs"), "cpus"),
    "mem": "memory",
    "mpiprocs": "tasks",
}
_SIZE_RESOURCES = ("select", "nodes", "nodect", "place", "ppn", "pmem", *_COUNTED)
_NODE_RESOURCES = ("host", "vnode")
_SIZING = (*_SIZE_RESOURCES, "walltime")
_PLACING = (*_MODEL_RESOURCES, *_NODE_RESOURCES, "feature")
_RESOURCES = (*_SIZING, *_PLACING, "vmem", "pvmem", "cput", "pcput", "file", "ompthreads")
_READ_SEPARATELY = frozenset(
    (*_SIZING, *_PLACING, "-A", "-P", "-q", "-J", "-t", "max_run_subjobs", "-n", "-o", "-e", "-j")
)
_EMAILS = {"b": "start", "e": "end", "a": "failure", "f": "failure", "n": "never", "p": "never"}
# These stand for the job's facts in the name of an output file.
_IN_FILE_NAMES = {"PBS_JOBID": "%j", "PBS_JOBNAME": "%x", "USER": "%u", "PBS_ARRAYID": "%a", "PBS_ARRAY_INDEX": "%a"}
_ABOUT_VIRTUAL_MEMORY = gettext_lazy("Berth limits only real memory. Give that as mem.")
# Berth ignores these options, and the warning gives this advice.
_ADVICE = {
    "-M": common.ABOUT_ADDRESSES,
    **dict.fromkeys(("vmem", "pvmem"), _ABOUT_VIRTUAL_MEMORY),
    "-h": common.ABOUT_HOLDS,
    "-V": common.ABOUT_SHELL_VARIABLES,
}


def read_pbs(builder: JobBuilder, directives: Iterable[Directive]) -> None:
    given: dict[str, Option] = {}
    for directive in directives:
        with builder.collect_errors():
            for option in _split_options(builder, directive):
                if option.name in ("-v", "depend"):  # Repeating these options adds to them.
                    with builder.errors_as_warnings():
                        (common.read_variables if option.name == "-v" else common.read_dependencies)(builder, option)
                else:
                    builder.add_option(given, option)
    for name in sorted(given.keys() & {"-A", "-P"}):
        builder.match_project(given[name])
    with builder.collect_errors():
        _read_type_and_size(builder, given)
    if walltime := given.get("walltime"):
        with builder.collect_errors():
            common.read_time(builder, walltime, _parse_time(walltime))
    with builder.collect_errors():
        _read_array(builder, given)
    with builder.errors_as_warnings():
        _read_files(builder, given)
    for option in (each for name, each in given.items() if name not in _READ_SEPARATELY):
        with builder.errors_as_warnings():
            _read_other_option(builder, option)


def _read_array(builder: JobBuilder, given: dict[str, Option]) -> None:
    array, cap = given.get("-J") or given.get("-t"), given.get("max_run_subjobs")
    if "-J" in given and "-t" in given:
        builder.ignore(given["-t"], _("Line %(line)s sets it again.") % {"line": given["-J"].line})
    if array:
        common.read_array(builder, array)
    if cap and array:
        builder.set("arrayMaxRunning", cap.parse_count(), cap)
    elif cap:
        builder.ignore(cap, _("The job is no array."))


def _read_files(builder: JobBuilder, given: dict[str, Option]) -> None:
    """PBS keeps the errors apart, in a file named after the job by default, unless -j joins the two."""
    if (option := given.get("-o") or given.get("-e")) is None:
        return
    output, error = (_file_pattern(given.get(f"-{letter}"), letter) for letter in "oe")
    joined = given["-j"].value if "-j" in given else ""
    builder.set_file("output", error if joined == "eo" else output, option)
    if joined not in ("oe", "eo"):
        builder.set_file("error", error, option)


def _file_pattern(option: Option | None, letter: str) -> str:
    path = re.sub(r"^[\w.-]+:", "", option.value).replace("%", "%%") if option else ""
    path = re.sub(r"\$\{?PBS_O_WORKDIR\}?/", "", path).replace("^array_index^", "%a")
    path = re.sub(rf"\$\{{?({'|'.join(_IN_FILE_NAMES)})\b\}}?", lambda found: _IN_FILE_NAMES[found[1]], path)
    if option and is_placeholder(path):
        raise option.error("")
    if path.rpartition("/")[2] in ("", ".", ".."):
        return str(PurePosixPath(path, f"%x.{letter}%j"))
    return path


def _read_other_option(builder: JobBuilder, option: Option) -> None:
    match option.name:
        case "-N":
            builder.set("name", option.required_value(), option)
        case "-d" | "-w":
            builder.set("workingDirectory", option.required_value(), option)
        case "-p":
            common.read_priority(builder, option)
        case "-S":
            builder.shell = Option(option.name, option.required_value().partition("@")[0], option.line)
        case "-r" if option.value in ("y", "n"):
            common.read_requeue(builder, option, is_wanted=option.value == "y")
        case "-m":
            common.read_email(builder, option, option.required_value().replace(",", ""), _EMAILS)
        case "ompthreads":
            builder.set_variable("OMP_NUM_THREADS", str(option.parse_count()), option)
        case _:
            builder.ignore(option, str(_ADVICE.get(option.name, "")))


def _parse_time(option: Option) -> int:
    if (found := _TIME.fullmatch(option.value)) is None:
        raise option.error(_("Write seconds, or a time such as 12:00:00."))
    parts = reversed(found[1].split(":"))
    return sum(int(part) * unit for part, unit in zip(parts, (1, 60, 3600, 86400), strict=False))


# Splitting a directive into options


def _split_options(builder: JobBuilder, directive: Directive) -> Iterator[Option]:
    """Yields a directive's options. Each resource of -l and each attribute of -W counts as one option."""
    words, last, line = deque(directive.words), "-l", directive.line
    while words:
        word = words.popleft()
        if not re.match("-[A-Za-z]", word) or word[1] not in _FLAGS + _WITH_VALUE:
            advice = _("This is no option. Put a value with spaces in quotes, and a comment after #.")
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
            yield from _split_resources(builder, Option(last, value, line))
        elif last == "-W":
            yield from _split_attributes(builder, Option(last, value, line))
        elif last == "-L":
            raise parse_error(line, _("Berth does not read -L. Write -l nodes=2:ppn=8:gpus=4."))
        else:
            yield Option(last, value, line)


def _split_resources(builder: JobBuilder, option: Option) -> Iterator[Option]:
    if not option.value.strip(","):
        builder.ignore(option, _("It has no value."))
    for text in (each for part in option.value.split(",") if part.strip() for each in _split_at_colons(part.strip())):
        name, _equals, value = text.partition("=")
        resource = Option(name.lower(), value, option.line)
        _refuse_moab_gpus(resource, text)
        if resource.name in _RESOURCES:
            yield resource
        else:
            builder.report_unknown(resource, _RESOURCES, _SIZING)


def _split_at_colons(text: str) -> Iterator[str]:
    """People join resources with colons outside a chunk too, as in ncpus=6:ngpus=2."""
    while not re.match("(select|nodes|place)=", text, re.IGNORECASE) and (
        colon := re.search(r":(?=[A-Za-z]\w*=)", text)
    ):
        yield text[: colon.start()]
        text = text[colon.end() :]
    yield text


def _split_attributes(builder: JobBuilder, option: Option) -> Iterator[Option]:
    for text in re.split(r",(?=\w+=)", option.value):
        name, _equals, value = text.partition("=")
        _refuse_moab_gpus(Option(option.name, text, option.line), text)
        if name in ("depend", "max_run_subjobs"):
            yield Option(name, value, option.line)
        else:
            builder.ignore(Option(option.name, text, option.line))


def _refuse_moab_gpus(option: Option, text: str) -> None:
    if re.search(r"gres[=:]gpu", text, re.IGNORECASE):
        raise option.error(_("Write it as select=2:ncpus=8:ngpus=4, or as nodes=2:ppn=8:gpus=4."))


# The job's device type and size


@dataclass
class _Chunks:
    """Identical chunks of PBS Pro's `select`, or nodes of Torque's `nodes`. `amounts` is for one of them."""

    count: Amount | None = None
    amounts: dict[str, Amount] = field(default_factory=dict)
    models: list[Option] = field(default_factory=list)
    features: list[Option] = field(default_factory=list)
    hosts: list[Option] = field(default_factory=list)


def _read_type_and_size(builder: JobBuilder, given: dict[str, Option]) -> None:
    chunks = _read_chunks(builder, given)
    for option in (*chunks.models, *(given[name] for name in _MODEL_RESOURCES if name in given)):
        builder.match_model(option, option.value)
    for option in (*chunks.features, *filter(None, [given.get("feature")])):
        builder.match_feature(option, option.value or option.name)
    if queue := given.get("-q"):
        builder.match_queue(queue, queue.value.partition("@")[0])
    hosts = [*chunks.hosts, *(given[name] for name in _NODE_RESOURCES if name in given)]
    if is_one_host := len({host.value for host in hosts}) == 1:
        with builder.errors_as_warnings():
            builder.pin_to_node(hosts[0], hosts[0].required_value())
    _read_size(builder, given, chunks)
    if hosts and (not is_one_host or builder.job.get("nodes", 1) > 1):
        builder.job.pop("nodeSelector", None)
        builder.ignore(hosts[0], str(common.ABOUT_NODE_LISTS))


def _read_chunks(builder: JobBuilder, given: dict[str, Option]) -> _Chunks:
    if "select" in given and "nodes" in given:
        raise given["nodes"].contradiction(given["select"])
    if (option := given.get("select") or given.get("nodes")) is None:
        return _Chunks(read_count(given.get("nodect")))
    kinds = [_parse_chunk(builder, option, text) for text in option.value.split("+")]
    shapes = [({resource: each.amount for resource, each in kind.amounts.items()}, kind.models) for kind in kinds]
    if any(shape != shapes[0] for shape in shapes):
        raise option.error(_("A job's nodes are all alike. Give one kind of chunk."))
    count = Amount(sum(kind.count.amount for kind in kinds if kind.count), option)
    require_agreement([count, read_count(given.get("nodect"))])
    features = [each for kind in kinds for each in kind.features]
    return _Chunks(count, kinds[0].amounts, kinds[0].models, features, [each for kind in kinds for each in kind.hosts])


def _parse_chunk(builder: JobBuilder, option: Option, text: str) -> _Chunks:
    parts = text.split(":")
    if is_placeholder(text) or not all(parts):
        raise option.error(_("Write it as select=2:ncpus=8:ngpus=4, or as nodes=2:ppn=8:gpus=4."))
    # Without a count there is one chunk. Torque may then name a host.
    counted = not parts[0][0].isalpha() or (option.name == "select" and "=" not in parts[0])
    chunks = _Chunks(Amount(option.parse_count(parts.pop(0)) if counted else 1, option))
    for part in parts:
        name, equals, value = part.partition("=")
        inner = Option(name.lower(), value, option.line)
        if not equals and builder.has_node(name):
            chunks.hosts.append(Option("host", name, option.line))
        elif inner.name in _NODE_RESOURCES:
            chunks.hosts.append(inner)
        elif inner.name == "ompthreads":
            _read_other_option(builder, inner)
        elif not equals:
            chunks.features.append(Option(name, "", option.line))
        elif inner.name in ("walltime", "pmem", "place"):
            raise inner.error(_("It is for the whole job. Put a comma before it, not a colon."))
        elif inner.name in _COUNTED:
            _add_amount(chunks.amounts, _COUNTED[inner.name], _parse_amount(inner))
        elif inner.name == "ppn":
            _add_cores(chunks.amounts, inner)
        elif inner.name in _MODEL_RESOURCES:
            chunks.models.append(inner)
        else:
            builder.report_unknown(inner, (*_SIZE_RESOURCES, *_MODEL_RESOURCES), _SIZE_RESOURCES)
    return chunks


def _read_size(builder: JobBuilder, given: dict[str, Option], chunks: _Chunks) -> None:
    nodes, per_node = chunks.count, dict(chunks.amounts)
    if _is_packed(builder, given, chunks) and nodes:
        per_node = {resource: quantity.times(nodes.amount) for resource, quantity in per_node.items()}
        nodes = Amount(1, nodes.option)
    totals: dict[str, Amount] = {}
    for name in (name for name in given if name in _COUNTED):
        _add_amount(totals, _COUNTED[name], _parse_amount(given[name]))
    if not nodes and (total := totals.get("devices")):
        nodes = Amount(builder.nodes_needed(total.amount, total.option), total.option)
    count = nodes.amount if nodes else 1
    for resource, total in totals.items():
        share = devices_per_node(total, count) if resource == "devices" else total.divided_by(count)
        _add_amount(per_node, resource, share)
    if option := given.get("ppn"):
        _add_cores(per_node, option)
    if option := given.get("pmem"):
        if "memory" in per_node:
            builder.ignore(option, _("The job's memory is taken from mem."))
        else:
            processes = per_node.get("tasks") or per_node.get("cpus")
            per_node["memory"] = Amount(option.parse_bytes(bare=1) * (processes.amount if processes else 1), option)
    place = given.get("place")
    exclusive = place if place and "excl" in place.value.lower() else given.get("-n")
    if exclusive and (devices := common.exclusive_devices(builder, exclusive, per_node.get("devices"))):
        per_node["devices"] = devices
    set_size(builder, nodes=nodes, **per_node)


def _is_packed(builder: JobBuilder, given: dict[str, Option], chunks: _Chunks) -> bool:
    place = given.get("place")
    words = place.value.lower().split(":") if place else []
    for word in words:
        if place and word not in ("pack", "scatter", "vscatter", "free", "shared", "excl", "exclhost"):
            if not word.startswith("group="):
                raise place.error(_("Write place=scatter or place=pack."))
            builder.ignore(Option("place", word, place.line))
    several = chunks.count and chunks.count.amount > 1
    if several and "select" in given and not {"pack", "scatter", "vscatter"} & set(words):
        message = _("Each chunk gets a node of its own. To put them all on one, add -l place=pack.")
        builder.warn(given["select"], message, WarningCode.ADAPTED)
    return "pack" in words


def _parse_amount(option: Option) -> Amount:
    if (resource := _COUNTED[option.name]) == "memory":
        return Amount(option.parse_bytes(bare=1), option)
    return Amount(option.parse_count(least=0 if resource == "devices" else 1), option)


def _add_amount(amounts: dict[str, Amount], resource: str, quantity: Amount) -> None:
    amounts[resource] = require_agreement([amounts.get(resource), quantity]) or quantity


def _add_cores(amounts: dict[str, Amount], option: Option) -> None:
    """`ppn` sets both CPUs and tasks, because Torque's node file has a line for each core."""
    for resource in ("cpus", "tasks"):
        _add_amount(amounts, resource, Amount(option.parse_count(), option))
