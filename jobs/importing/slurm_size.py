"""Slurm counts by job, node, task, CPU and GPU. Berth counts by node."""

import re
from dataclasses import dataclass

from django.utils.translation import gettext as _

from jobs.importing.common import ABOUT_WHOLE_NODES
from jobs.importing.directives import Option
from jobs.importing.findings import Findings
from jobs.importing.outcome import Concern
from jobs.importing.size import Asked, agreed, contradiction, devices_on_each, set_size, share_of_each
from jobs.importing.units import MIB, bytes_of, count_of, hosts_of, refusal

_DEVICE_GRES = ("gpu", "npu", "dcu")
_DEVICE_LOOKALIKE = re.compile(r"[gpu]{2,4}[s0-9]*|mps|shard")  # Misspelt, or parts of a card.
_GPU_OPTIONS = ("--gpus-per-node", "--gpus", "--gpus-per-task")
_MEMORY_OPTIONS = ("--mem", "--mem-per-cpu", "--mem-per-gpu")
_NOT_BY_NODE = ("--gpus-per-socket", "--ntasks-per-gpu", "--ntasks-per-socket", "--tres-per-task")
SIZE_OPTIONS = (
    *("--nodes", "--ntasks", "--ntasks-per-node", "--cpus-per-task", "--cpus-per-gpu", "--mincpus", "--gres"),
    *_GPU_OPTIONS,
    *_MEMORY_OPTIONS,
    *_NOT_BY_NODE,
)


@dataclass(frozen=True)
class Gpus:
    per_node: Asked | None
    in_all: Asked | None
    per_task: Asked | None


def read_gpus(findings: Findings, given: dict[str, Option]) -> Gpus:
    """Also tells `findings` the models that are named."""
    per_node, in_all, per_task = (_gpus(findings, given[name]) if name in given else None for name in _GPU_OPTIONS)
    return Gpus(agreed([_gres(findings, given["--gres"]) if "--gres" in given else None, per_node]), in_all, per_task)


def read_size(findings: Findings, given: dict[str, Option], gpus: Gpus) -> None:
    if unsupported := next((given[name] for name in _NOT_BY_NODE if name in given), None):
        raise refusal(unsupported, _("Berth sizes a job by node. Use --gpus-per-node and --ntasks-per-node."))
    all_tasks, most_tasks = _count(given, "--ntasks"), _count(given, "--ntasks-per-node")
    if gpus.per_task and gpus.per_task.amount and not all_tasks:  # The GPUs then tell how many tasks there are.
        if gpus.in_all:
            all_tasks = Asked(max(1, gpus.in_all.amount // gpus.per_task.amount), gpus.in_all.option)
        elif gpus.per_node and not most_tasks:
            most_tasks = Asked(max(1, gpus.per_node.amount // gpus.per_task.amount), gpus.per_node.option)
    nodes = _nodes(given) or _nodes_implied(findings, gpus, all_tasks, most_tasks)
    count = nodes.amount if nodes else 1
    tasks = _tasks_on_each(findings, count, all_tasks, most_tasks)
    task_count = all_tasks.amount if all_tasks else count * (tasks.amount if tasks else 1)
    by_task = gpus.per_task and Asked(gpus.per_task.amount * task_count, gpus.per_task.option)
    devices = agreed([gpus.per_node, *(devices_on_each(total, count) for total in (gpus.in_all, by_task) if total)])
    if exclusive := given.get("--exclusive"):
        if not devices and not exclusive.value:
            raise refusal(exclusive, _("Berth gives no whole nodes. Say how many GPUs, as in --gres=gpu:8."))
        findings.ignore(exclusive, str(ABOUT_WHOLE_NODES))
    cpus = _cpus(given, tasks, devices)
    set_size(findings, nodes=nodes, devices=devices, cpus=cpus, memory=_memory(given, cpus, devices), tasks=tasks)


def _count(given: dict[str, Option], name: str) -> Asked | None:
    return Asked(count_of(given[name]), given[name]) if name in given else None


def _gres(findings: Findings, option: Option) -> Asked | None:
    found = []
    for each in option.value.removeprefix("gres:").removeprefix("gres/").split(","):
        name, _colon, rest = each.partition(":")
        if name.lower() in _DEVICE_GRES:
            found.append(_gpus(findings, option, rest or "1"))
        elif name.isidentifier() and not _DEVICE_LOOKALIKE.fullmatch(name.lower()):
            if name != "none":
                findings.ignore(Option(option.name, each, option.line))
        else:
            raise refusal(option, _("Write it as gpu:2 or gpu:MODEL:2."))
    if len(found) > 1:
        raise refusal(option, _("A job has devices of one type."))
    return found[0] if found else None


def _gpus(findings: Findings, option: Option, text: str | None = None) -> Asked:
    """`2`, `a100:2`, or in --gres a model alone."""
    if "," in option.value and text is None:
        raise refusal(option, _("A job has devices of one type."))
    model, _colon, count = (option.value if text is None else text).rpartition(":")
    if text and not model and count[:1].isalpha():
        model, count = count, "1"
    asked = Asked(count_of(option, count, least=0), option)
    if model and model != "gpu":
        findings.name_model(option, model.removeprefix("gpu:"))
    return asked


def _nodes(given: dict[str, Option]) -> Asked | None:
    if option := given.get("--nodes"):
        least, _dash, most = option.value.partition("-")
        if count_of(option, least) != count_of(option, most or least):
            raise refusal(option, _("A job has a fixed number of nodes. Write one number."))
        return Asked(count_of(option, least), option)
    if (option := given.get("--nodelist")) and len(hosts := set(hosts_of(option))) > 1:
        return Asked(len(hosts), option)
    return None


def _nodes_implied(findings: Findings, gpus: Gpus, all_tasks: Asked | None, most_tasks: Asked | None) -> Asked | None:
    if gpus.in_all and gpus.per_node and gpus.per_node.amount:
        if gpus.in_all.amount % gpus.per_node.amount or not gpus.in_all.amount:
            raise contradiction(gpus.in_all.option, gpus.per_node.option)
        return Asked(gpus.in_all.amount // gpus.per_node.amount, gpus.in_all.option)
    if all_tasks and most_tasks:
        return share_of_each(all_tasks, most_tasks.amount)
    by_task = gpus.per_task and all_tasks and Asked(gpus.per_task.amount * all_tasks.amount, gpus.per_task.option)
    if total := gpus.in_all or by_task:
        return Asked(findings.nodes_for(total.amount, total.option), total.option)
    return None


def _tasks_on_each(findings: Findings, nodes: int, all_tasks: Asked | None, most_tasks: Asked | None) -> Asked | None:
    if not all_tasks:
        return most_tasks
    if all_tasks.amount < nodes:
        raise refusal(all_tasks.option, _("That is fewer tasks than the %(nodes)s nodes.") % {"nodes": nodes})
    tasks = share_of_each(all_tasks, nodes)
    if most_tasks and tasks.amount > most_tasks.amount:
        raise contradiction(all_tasks.option, most_tasks.option)
    if all_tasks.amount % nodes:
        message = _("A job's nodes are all alike, so each is sized for %(count)s tasks.") % {"count": tasks.amount}
        findings.warn(all_tasks.option, message, Concern.ADAPTED)
    return tasks


def _cpus(given: dict[str, Option], tasks: Asked | None, devices: Asked | None) -> Asked | None:
    """None leaves it to Berth's default, as a site's default would in Slurm."""
    per_task, per_gpu = _count(given, "--cpus-per-task"), _count(given, "--cpus-per-gpu")
    if per_task and per_gpu:
        raise contradiction(per_gpu.option, per_task.option)
    lower_bounds = [
        tasks if tasks and tasks.amount > 1 else None,
        per_task and Asked(per_task.amount * (tasks.amount if tasks else 1), per_task.option),
        per_gpu and _for_each_gpu(per_gpu, devices),
        _count(given, "--mincpus"),
        Asked(1, given["--mem-per-cpu"]) if "--mem-per-cpu" in given else None,
    ]
    return max(filter(None, lower_bounds), key=lambda asked: asked.amount, default=None)


def _memory(given: dict[str, Option], cpus: Asked | None, devices: Asked | None) -> Asked | None:
    options = [given[name] for name in _MEMORY_OPTIONS if name in given]
    if len(options) > 1:
        raise contradiction(options[1], options[0])
    if not options:
        return None
    asked = Asked(bytes_of(options[0], bare=MIB), options[0])
    if asked.option.name == "--mem-per-cpu":
        return Asked(asked.amount * (cpus.amount if cpus else 1), asked.option)
    return _for_each_gpu(asked, devices) if asked.option.name == "--mem-per-gpu" else asked


def _for_each_gpu(asked: Asked, devices: Asked | None) -> Asked:
    if not (devices and devices.amount):
        raise refusal(asked.option, _("The script asks for no GPUs to count this by."))
    return Asked(asked.amount * devices.amount, asked.option)
