"""PBS Pro's chunks, Torque's nodes, and the amounts that either gives for the whole job."""

from dataclasses import dataclass, field

from django.utils.translation import gettext as _

from jobs.importing.common import ABOUT_WHOLE_NODES
from jobs.importing.directives import Option
from jobs.importing.findings import Findings
from jobs.importing.outcome import Concern
from jobs.importing.size import Asked, agreed, contradiction, devices_on_each, set_size, share_of_each
from jobs.importing.units import bytes_of, count_of, is_placeholder, refusal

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

    count: Asked | None = None
    each: dict[str, Asked] = field(default_factory=dict)
    models: list[Option] = field(default_factory=list)
    features: list[Option] = field(default_factory=list)


def read_chunks(findings: Findings, given: dict[str, Option]) -> Chunks:
    if "select" in given and "nodes" in given:
        raise contradiction(given["nodes"], given["select"])
    if (option := given.get("select") or given.get("nodes")) is None:
        return Chunks(Asked(count_of(given["nodect"]), given["nodect"]) if "nodect" in given else None)
    kinds = [_chunks(findings, option, text) for text in option.value.split("+")]
    amounts = [({what: asked.amount for what, asked in kind.each.items()}, kind.models) for kind in kinds]
    if any(each != amounts[0] for each in amounts):
        raise refusal(option, _("A job's nodes are all alike. Give one kind of chunk."))
    count = Asked(sum(kind.count.amount for kind in kinds if kind.count), option)
    if "nodect" in given:
        agreed([count, Asked(count_of(given["nodect"]), given["nodect"])])
    return Chunks(count, kinds[0].each, kinds[0].models, [each for kind in kinds for each in kind.features])


def read_size(findings: Findings, given: dict[str, Option], chunks: Chunks) -> None:
    nodes, each = chunks.count, dict(chunks.each)
    if _is_packed(findings, given, chunks) and nodes:
        each = {what: Asked(asked.amount * nodes.amount, asked.option) for what, asked in each.items()}
        nodes = Asked(1, nodes.option)
    totals: dict[str, Asked] = {}
    for name in (name for name in given if name in _COUNTED):
        _note(totals, _COUNTED[name], _amount(given[name]))
    if not nodes and (total := totals.get("devices")):
        nodes = Asked(findings.nodes_for(total.amount, total.option), total.option)
    count = nodes.amount if nodes else 1
    for what, total in totals.items():
        _note(each, what, devices_on_each(total, count) if what == "devices" else share_of_each(total, count))
    if option := given.get("ppn"):
        _note_cores(each, option)
    if option := given.get("pmem"):
        if "memory" in each:
            findings.ignore(option, _("The job's memory is taken from mem."))
        else:
            processes = each.get("tasks") or each.get("cpus")
            each["memory"] = Asked(bytes_of(option, bare=1) * (processes.amount if processes else 1), option)
    set_size(findings, nodes=nodes, **{what: each.get(what) for what in ("devices", "cpus", "memory", "tasks")})


def _chunks(findings: Findings, option: Option, text: str) -> Chunks:
    parts = text.split(":")
    if is_placeholder(text) or not all(parts):
        raise refusal(option, _("Write it as select=2:ncpus=8:ngpus=4, or as nodes=2:ppn=8:gpus=4."))
    # Without a count there is one chunk. Torque may then name a host.
    counted = not parts[0][0].isalpha() or (option.name == "select" and "=" not in parts[0])
    chunks = Chunks(Asked(count_of(option, parts.pop(0)) if counted else 1, option))
    for part in parts:
        name, equals, value = part.partition("=")
        inner = Option(name.lower(), value, option.line)
        if not equals:
            chunks.features.append(Option(name, "", option.line))
        elif inner.name in ("walltime", "pmem", "place"):
            raise refusal(inner, _("It is for the whole job. Put a comma before it, not a colon."))
        elif inner.name in _COUNTED:
            _note(chunks.each, _COUNTED[inner.name], _amount(inner))
        elif inner.name == "ppn":
            _note_cores(chunks.each, inner)
        elif inner.name in MODEL_RESOURCES:
            chunks.models.append(inner)
        else:
            findings.unknown(inner, (*SIZE_RESOURCES, *MODEL_RESOURCES), SIZE_RESOURCES)
    return chunks


def _amount(option: Option) -> Asked:
    what = _COUNTED[option.name]
    return Asked(
        bytes_of(option, bare=1) if what == "memory" else count_of(option, least=int(what != "devices")), option
    )


def _note(amounts: dict[str, Asked], what: str, asked: Asked) -> None:
    amounts[what] = agreed([amounts.get(what), asked]) or asked


def _note_cores(amounts: dict[str, Asked], option: Option) -> None:
    """Torque's node file has a line for each core."""
    for what in ("cpus", "tasks"):
        _note(amounts, what, Asked(count_of(option), option))


def _is_packed(findings: Findings, given: dict[str, Option], chunks: Chunks) -> bool:
    place = given.get("place")
    words = place.value.lower().split(":") if place else []
    for word in words:
        if place and word not in ("pack", "scatter", "vscatter", "free", "shared"):
            if not word.startswith(("excl", "group=")):
                raise refusal(place, _("Write place=scatter or place=pack."))
            findings.ignore(Option("place", word, place.line), str(ABOUT_WHOLE_NODES) if "excl" in word else "")
    several = chunks.count and chunks.count.amount > 1
    if several and "select" in given and not {"pack", "scatter", "vscatter"} & set(words):
        message = _("Each chunk gets a node of its own. To put them all on one, add -l place=pack.")
        findings.warn(given["select"], message, Concern.ADAPTED)
    return "pack" in words
