"""Reads a Slurm job's device type and size. Slurm counts by job, node, task, CPU and GPU, and Berth by node."""

import re
from dataclasses import dataclass, replace

from django.utils.translation import gettext as _

from jobs.importing import common
from jobs.importing.builder import JobBuilder
from jobs.importing.common import Amount, devices_per_node, read_count, require_agreement, set_size
from jobs.importing.directives import MIB, Option
from jobs.importing.results import WarningCode

_HOSTS = re.compile(r"([^,\[\]]*)(?:\[([0-9,-]+)\]([^,\[\]]*))?(?:,|\Z)")
_MAX_HOSTS = 1000
_DEVICE_GRES = ("gpu", "npu", "dcu")
_DEVICE_LOOKALIKE = re.compile(r"[gpu]{2,4}[s0-9]*|mps|shard")  # These are typos of gpu, or parts of a card.
_GPU_OPTIONS = ("--gpus-per-node", "--gpus", "--gpus-per-task")
_MEMORY_OPTIONS = ("--mem", "--mem-per-cpu", "--mem-per-gpu")
_PER_SOCKET_OPTIONS = ("--gpus-per-socket", "--ntasks-per-socket")
SIZE_OPTIONS = (
    *("--nodes", "--ntasks", "--ntasks-per-node", "--cpus-per-task", "--cpus-per-gpu", "--mincpus", "--gres"),
    *_GPU_OPTIONS,
    *_MEMORY_OPTIONS,
    *_PER_SOCKET_OPTIONS,
    *("--ntasks-per-gpu", "--tres-per-task"),
)


def read_type_and_size(builder: JobBuilder, given: dict[str, Option]) -> None:
    _restate_by_node_and_task(builder, given)
    gpus = _read_gpus(builder, given)
    if option := given.get("--constraint"):
        builder.match_feature(option, option.value)
    if option := given.get("--partition"):
        builder.match_queue(option, option.value)
    if (option := given.get("--nodelist")) and len(hosts := parse_hosts(option)) == 1:
        _read_node(builder, given, hosts[0])
    _read_size(builder, given, gpus)


def _read_node(builder: JobBuilder, given: dict[str, Option], node: str) -> None:
    if (nodes := _given_nodes(given)) is None or nodes.amount == 1:
        with builder.errors_as_warnings():
            builder.pin_to_node(given["--nodelist"], node)


def parse_hosts(option: Option) -> list[str]:
    """Expands a Slurm host list such as `a,n[01-03,7]`."""
    hosts: list[str] = []
    position, advice = 0, _("Write up to %(most)s nodes, as in a,b or n[01-04].") % {"most": _MAX_HOSTS}
    while position < len(option.value):
        if (found := _HOSTS.match(option.value, position)) is None:
            raise option.error(advice)
        position = found.end()
        for span in found[2].split(",") if found[2] else ():
            ends = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", span)
            numbers = range(int(ends[1]), int(ends[2] or ends[1]) + 1) if ends else ()
            if not ends or not 0 < len(numbers) <= _MAX_HOSTS - len(hosts):
                raise option.error(advice)
            hosts += [f"{found[1]}{number:0{len(ends[1])}}{found[3]}" for number in numbers]
        if found[1] and not found[2]:
            hosts.append(found[1])
    return hosts


@dataclass(frozen=True)
class _Gpus:
    per_node: Amount | None
    total: Amount | None
    per_task: Amount | None


def _restate_by_node_and_task(builder: JobBuilder, given: dict[str, Option]) -> None:
    """Adds to `given` the options that say the same as those that count by socket, and as --tres-per-task."""
    sockets = given.get("--sockets-per-node")
    for option in (given[name] for name in _PER_SOCKET_OPTIONS if name in given):
        by_node = option.name.replace("socket", "node")
        others = {by_node, "--ntasks"} if "ntasks" in option.name else {*_GPU_OPTIONS, "--gres"}
        if others & given.keys() or (not sockets and "ntasks" in option.name):
            builder.ignore(option, _("Berth does not place tasks or GPUs by socket."))
        elif sockets:
            model, colon, count = option.value.rpartition(":")
            total = option.parse_count(count) * sockets.parse_count()
            given[by_node] = replace(option, value=f"{model}{colon}{total}")
        else:
            raise option.error(_("Add --sockets-per-node, or give the count for each node."))
    if sockets and any(given.get(name.replace("socket", "node"), sockets).name == name for name in _PER_SOCKET_OPTIONS):
        del given["--sockets-per-node"]
    if per_task := given.get("--tres-per-task"):
        _restate_tres(given, per_task)


def _restate_tres(given: dict[str, Option], option: Option) -> None:
    for each in option.value.split(","):
        if not (found := re.fullmatch(r"(?:gres[/:])?(cpu|gpu)[:=](.+)", each)):
            raise option.error(_("Write it as cpu=8,gres/gpu=1."))
        given.setdefault(f"--{found[1]}s-per-task", replace(option, value=found[2].replace("=", ":")))


def _read_gpus(builder: JobBuilder, given: dict[str, Option]) -> _Gpus:
    """Reads the GPU counts, and passes any GPU model to the builder."""
    per_node, total, per_task = (_parse_gpus(builder, given[name]) if name in given else None for name in _GPU_OPTIONS)
    gres = _parse_gres(builder, given["--gres"]) if "--gres" in given else None
    return _Gpus(require_agreement([gres, per_node]), total, per_task)


def _parse_gres(builder: JobBuilder, option: Option) -> Amount | None:
    found = []
    for each in option.value.removeprefix("gres:").removeprefix("gres/").split(","):
        name, _colon, rest = each.partition(":")
        if name.lower() in _DEVICE_GRES:
            found.append(_parse_gpus(builder, option, rest or "1"))
        elif name.isidentifier() and not _DEVICE_LOOKALIKE.fullmatch(name.lower()):
            if name != "none":
                builder.ignore(Option(option.name, each, option.line))
        else:
            raise option.error(_("Write it as gpu:2 or gpu:MODEL:2."))
    if len(found) > 1:
        raise option.error(_("A job has devices of one type."))
    return found[0] if found else None


def _parse_gpus(builder: JobBuilder, option: Option, text: str | None = None) -> Amount:
    """Parses `2` or `a100:2`. `text` is a part of --gres, which may also be a model alone."""
    if "," in option.value and text is None:
        raise option.error(_("A job has devices of one type."))
    model, _colon, count = (option.value if text is None else text).rpartition(":")
    if text and not model and count[:1].isalpha():
        model, count = count, "1"
    quantity = Amount(option.parse_count(count, least=0), option)
    if model and model != "gpu":
        builder.match_model(option, model.removeprefix("gpu:"))
    return quantity


def _read_size(builder: JobBuilder, given: dict[str, Option], gpus: _Gpus) -> None:
    total_tasks, tasks_per_node = read_count(given.get("--ntasks")), read_count(given.get("--ntasks-per-node"))
    if per_gpu := read_count(given.get("--ntasks-per-gpu")):
        builder.set_variable("SLURM_GPU_BIND", f"single:{per_gpu.amount}", per_gpu.option)
        if total_tasks and not (gpus.total or gpus.per_node):
            gpus = replace(gpus, total=total_tasks.divided_by(per_gpu.amount))
        elif not (total_tasks or tasks_per_node):
            implied = _times_gpus(per_gpu, gpus.total or gpus.per_node)
            total_tasks, tasks_per_node = (implied, None) if gpus.total else (None, implied)
    if gpus.per_task and gpus.per_task.amount and not total_tasks:  # The number of tasks follows from the GPUs.
        if gpus.total:
            total_tasks = Amount(max(1, gpus.total.amount // gpus.per_task.amount), gpus.total.option)
        elif gpus.per_node and not tasks_per_node:
            tasks_per_node = Amount(max(1, gpus.per_node.amount // gpus.per_task.amount), gpus.per_node.option)
    nodes = _given_nodes(given) or _implied_nodes(builder, gpus, total_tasks, tasks_per_node)
    count = nodes.amount if nodes else 1
    tasks = _tasks_per_node(builder, count, total_tasks, tasks_per_node)
    task_count = total_tasks.amount if total_tasks else count * (tasks.amount if tasks else 1)
    totals = filter(None, (gpus.total, gpus.per_task and gpus.per_task.times(task_count)))
    devices = require_agreement([gpus.per_node, *(devices_per_node(total, count) for total in totals)])
    if (exclusive := given.get("--exclusive")) and exclusive.value:
        builder.ignore(exclusive, str(common.ABOUT_WHOLE_NODES))
    elif exclusive:
        devices = common.exclusive_devices(builder, exclusive, devices)
    cpus = _cpus_per_node(given, tasks, devices)
    if exclusive and cpus is tasks and "--mem-per-cpu" not in given:
        cpus = None  # The default is the devices' share of the node, which is more than a CPU for each task.
    if total_tasks and total_tasks.amount % count:
        builder.batch["tasks"] = total_tasks.amount
    memory = _memory_per_node(given, cpus, devices)
    set_size(builder, nodes=nodes, devices=devices, cpus=cpus, memory=memory, tasks=tasks)


def _given_nodes(given: dict[str, Option]) -> Amount | None:
    if option := given.get("--nodes"):
        least, _dash, most = option.value.partition("-")
        if option.parse_count(least) != option.parse_count(most or least):
            raise option.error(_("A job has a fixed number of nodes. Write one number."))
        return Amount(option.parse_count(least), option)
    if (option := given.get("--nodelist")) and len(hosts := set(parse_hosts(option))) > 1:
        return Amount(len(hosts), option)
    return None


def _implied_nodes(
    builder: JobBuilder, gpus: _Gpus, total_tasks: Amount | None, tasks_per_node: Amount | None
) -> Amount | None:
    if gpus.total and gpus.per_node and gpus.per_node.amount:
        if gpus.total.amount % gpus.per_node.amount or not gpus.total.amount:
            raise gpus.total.option.contradiction(gpus.per_node.option)
        return gpus.total.divided_by(gpus.per_node.amount)
    if total_tasks and tasks_per_node:
        return total_tasks.divided_by(tasks_per_node.amount)
    by_task = gpus.per_task and total_tasks and gpus.per_task.times(total_tasks.amount)
    if total := gpus.total or by_task:
        return Amount(builder.nodes_needed(total.amount, total.option), total.option)
    return None


def _tasks_per_node(
    builder: JobBuilder, nodes: int, total_tasks: Amount | None, tasks_per_node: Amount | None
) -> Amount | None:
    if not total_tasks:
        return tasks_per_node
    if total_tasks.amount < nodes:
        raise total_tasks.option.error(_("That is fewer tasks than the %(nodes)s nodes.") % {"nodes": nodes})
    tasks = total_tasks.divided_by(nodes)
    if tasks_per_node and tasks.amount > tasks_per_node.amount:
        raise total_tasks.option.contradiction(tasks_per_node.option)
    if total_tasks.amount % nodes:
        message = _("A job's nodes are all alike, so each is sized for %(count)s tasks.") % {"count": tasks.amount}
        builder.warn(total_tasks.option, message, WarningCode.ADAPTED)
    return tasks


def _cpus_per_node(given: dict[str, Option], tasks: Amount | None, devices: Amount | None) -> Amount | None:
    """Returns None if the script says nothing. Berth's default then applies, as the site's would in Slurm."""
    per_task, per_gpu = read_count(given.get("--cpus-per-task")), read_count(given.get("--cpus-per-gpu"))
    if per_task and per_gpu:
        raise per_gpu.option.contradiction(per_task.option)
    lower_bounds = [
        tasks if tasks and tasks.amount > 1 else None,
        per_task and per_task.times(tasks.amount if tasks else 1),
        per_gpu and _times_gpus(per_gpu, devices),
        read_count(given.get("--mincpus")),
        Amount(1, given["--mem-per-cpu"]) if "--mem-per-cpu" in given else None,
    ]
    return max(filter(None, lower_bounds), key=lambda quantity: quantity.amount, default=None)


def _memory_per_node(given: dict[str, Option], cpus: Amount | None, devices: Amount | None) -> Amount | None:
    options = [given[name] for name in _MEMORY_OPTIONS if name in given]
    if len(options) > 1:
        raise options[1].contradiction(options[0])
    if not options:
        return None
    quantity = Amount(options[0].parse_bytes(bare=MIB), options[0])
    if quantity.option.name == "--mem-per-cpu":
        return quantity.times(cpus.amount if cpus else 1)
    return _times_gpus(quantity, devices) if quantity.option.name == "--mem-per-gpu" else quantity


def _times_gpus(quantity: Amount, devices: Amount | None) -> Amount:
    if not (devices and devices.amount):
        raise quantity.option.error(_("The script asks for no GPUs to count this by."))
    return quantity.times(devices.amount)
