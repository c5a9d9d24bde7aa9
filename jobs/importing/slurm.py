"""Slurm counts by job, node, task, CPU and GPU. Berth counts by node."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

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
    MIB,
    Directive,
    Option,
    option_error,
    parse_bytes,
    parse_count,
    parse_hosts,
    parse_slurm_time,
)
from jobs.importing.results import WarningCode, parse_error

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
    per_node: Amount | None
    in_all: Amount | None
    per_task: Amount | None


def read_gpus(builder: JobBuilder, given: dict[str, Option]) -> Gpus:
    """Also tells `findings` the models that are named."""
    per_node, in_all, per_task = (_gpus(builder, given[name]) if name in given else None for name in _GPU_OPTIONS)
    return Gpus(
        require_agreement([_gres(builder, given["--gres"]) if "--gres" in given else None, per_node]), in_all, per_task
    )


def read_size(builder: JobBuilder, given: dict[str, Option], gpus: Gpus) -> None:
    if unsupported := next((given[name] for name in _NOT_BY_NODE if name in given), None):
        raise option_error(unsupported, _("Berth sizes a job by node. Use --gpus-per-node and --ntasks-per-node."))
    all_tasks, most_tasks = _count(given, "--ntasks"), _count(given, "--ntasks-per-node")
    if gpus.per_task and gpus.per_task.amount and not all_tasks:  # The GPUs then tell how many tasks there are.
        if gpus.in_all:
            all_tasks = Amount(max(1, gpus.in_all.amount // gpus.per_task.amount), gpus.in_all.option)
        elif gpus.per_node and not most_tasks:
            most_tasks = Amount(max(1, gpus.per_node.amount // gpus.per_task.amount), gpus.per_node.option)
    nodes = _nodes(given) or _nodes_implied(builder, gpus, all_tasks, most_tasks)
    count = nodes.amount if nodes else 1
    tasks = _tasks_on_each(builder, count, all_tasks, most_tasks)
    task_count = all_tasks.amount if all_tasks else count * (tasks.amount if tasks else 1)
    by_task = gpus.per_task and Amount(gpus.per_task.amount * task_count, gpus.per_task.option)
    devices = require_agreement(
        [gpus.per_node, *(devices_per_node(total, count) for total in (gpus.in_all, by_task) if total)]
    )
    if exclusive := given.get("--exclusive"):
        if not devices and not exclusive.value:
            raise option_error(exclusive, _("Berth gives no whole nodes. Say how many GPUs, as in --gres=gpu:8."))
        builder.ignore(exclusive, str(ABOUT_WHOLE_NODES))
    cpus = _cpus(given, tasks, devices)
    set_size(builder, nodes=nodes, devices=devices, cpus=cpus, memory=_memory(given, cpus, devices), tasks=tasks)


def _count(given: dict[str, Option], name: str) -> Amount | None:
    return Amount(parse_count(given[name]), given[name]) if name in given else None


def _gres(builder: JobBuilder, option: Option) -> Amount | None:
    found = []
    for each in option.value.removeprefix("gres:").removeprefix("gres/").split(","):
        name, _colon, rest = each.partition(":")
        if name.lower() in _DEVICE_GRES:
            found.append(_gpus(builder, option, rest or "1"))
        elif name.isidentifier() and not _DEVICE_LOOKALIKE.fullmatch(name.lower()):
            if name != "none":
                builder.ignore(Option(option.name, each, option.line))
        else:
            raise option_error(option, _("Write it as gpu:2 or gpu:MODEL:2."))
    if len(found) > 1:
        raise option_error(option, _("A job has devices of one type."))
    return found[0] if found else None


def _gpus(builder: JobBuilder, option: Option, text: str | None = None) -> Amount:
    """`2`, `a100:2`, or in --gres a model alone."""
    if "," in option.value and text is None:
        raise option_error(option, _("A job has devices of one type."))
    model, _colon, count = (option.value if text is None else text).rpartition(":")
    if text and not model and count[:1].isalpha():
        model, count = count, "1"
    asked = Amount(parse_count(option, count, least=0), option)
    if model and model != "gpu":
        builder.name_model(option, model.removeprefix("gpu:"))
    return asked


def _nodes(given: dict[str, Option]) -> Amount | None:
    if option := given.get("--nodes"):
        least, _dash, most = option.value.partition("-")
        if parse_count(option, least) != parse_count(option, most or least):
            raise option_error(option, _("A job has a fixed number of nodes. Write one number."))
        return Amount(parse_count(option, least), option)
    if (option := given.get("--nodelist")) and len(hosts := set(parse_hosts(option))) > 1:
        return Amount(len(hosts), option)
    return None


def _nodes_implied(
    builder: JobBuilder, gpus: Gpus, all_tasks: Amount | None, most_tasks: Amount | None
) -> Amount | None:
    if gpus.in_all and gpus.per_node and gpus.per_node.amount:
        if gpus.in_all.amount % gpus.per_node.amount or not gpus.in_all.amount:
            raise contradiction(gpus.in_all.option, gpus.per_node.option)
        return Amount(gpus.in_all.amount // gpus.per_node.amount, gpus.in_all.option)
    if all_tasks and most_tasks:
        return divide_rounding_up(all_tasks, most_tasks.amount)
    by_task = gpus.per_task and all_tasks and Amount(gpus.per_task.amount * all_tasks.amount, gpus.per_task.option)
    if total := gpus.in_all or by_task:
        return Amount(builder.nodes_for(total.amount, total.option), total.option)
    return None


def _tasks_on_each(
    builder: JobBuilder, nodes: int, all_tasks: Amount | None, most_tasks: Amount | None
) -> Amount | None:
    if not all_tasks:
        return most_tasks
    if all_tasks.amount < nodes:
        raise option_error(all_tasks.option, _("That is fewer tasks than the %(nodes)s nodes.") % {"nodes": nodes})
    tasks = divide_rounding_up(all_tasks, nodes)
    if most_tasks and tasks.amount > most_tasks.amount:
        raise contradiction(all_tasks.option, most_tasks.option)
    if all_tasks.amount % nodes:
        message = _("A job's nodes are all alike, so each is sized for %(count)s tasks.") % {"count": tasks.amount}
        builder.warn(all_tasks.option, message, WarningCode.ADAPTED)
    return tasks


def _cpus(given: dict[str, Option], tasks: Amount | None, devices: Amount | None) -> Amount | None:
    """None leaves it to Berth's default, as a site's default would in Slurm."""
    per_task, per_gpu = _count(given, "--cpus-per-task"), _count(given, "--cpus-per-gpu")
    if per_task and per_gpu:
        raise contradiction(per_gpu.option, per_task.option)
    lower_bounds = [
        tasks if tasks and tasks.amount > 1 else None,
        per_task and Amount(per_task.amount * (tasks.amount if tasks else 1), per_task.option),
        per_gpu and _for_each_gpu(per_gpu, devices),
        _count(given, "--mincpus"),
        Amount(1, given["--mem-per-cpu"]) if "--mem-per-cpu" in given else None,
    ]
    return max(filter(None, lower_bounds), key=lambda asked: asked.amount, default=None)


def _memory(given: dict[str, Option], cpus: Amount | None, devices: Amount | None) -> Amount | None:
    options = [given[name] for name in _MEMORY_OPTIONS if name in given]
    if len(options) > 1:
        raise contradiction(options[1], options[0])
    if not options:
        return None
    asked = Amount(parse_bytes(options[0], bare=MIB), options[0])
    if asked.option.name == "--mem-per-cpu":
        return Amount(asked.amount * (cpus.amount if cpus else 1), asked.option)
    return _for_each_gpu(asked, devices) if asked.option.name == "--mem-per-gpu" else asked


def _for_each_gpu(asked: Amount, devices: Amount | None) -> Amount:
    if not (devices and devices.amount):
        raise option_error(asked.option, _("The script asks for no GPUs to count this by."))
    return Amount(asked.amount * devices.amount, asked.option)


# The words of an #SBATCH line, as sbatch's getopt reads them.


def _long(names: str) -> tuple[str, ...]:
    return tuple(f"--{name}" for name in names.split())


_SHORT = dict(
    zip(
        "AabBCcDdeFGHiJkLMmNnOopQqSstvWwx",
        _long(
            "account array begin extra-node-info constraint cpus-per-task chdir dependency error nodefile gpus hold "
            "input job-name no-kill licenses clusters distribution nodes ntasks overcommit output partition quiet qos "
            "core-spec oversubscribe time verbose wait nodelist exclude"
        ),
        strict=True,
    )
)
_ALIASES = {"--tasks": "--ntasks", "--tasks-per-node": "--ntasks-per-node", "--workdir": "--chdir"}
# These take a value only after an equals sign, if at all.
_FLAGS = _long(
    "contiguous exclusive get-user-env hold ignore-pbs nice no-kill no-requeue overcommit oversubscribe parsable "
    "propagate quiet reboot requeue spread-job test-only use-min-nodes verbose wait"
)
_OTHERS = _long(
    "acctg-freq batch bb bbf cluster-constraint comment container container-image container-mounts container-workdir "
    "cores-per-socket cpu-freq deadline delay-boot export export-file gid gpu-bind gpu-freq gres-flags hint "
    "kill-on-invalid-dep mail-type mail-user mcs-label mem-bind network ntasks-per-core open-mode power prefer "
    "priority profile reservation signal sockets-per-node switches thread-spec threads-per-core time-min tmp uid "
    "wait-all-nodes wckey wrap"
)
KNOWN_OPTIONS = frozenset((*SIZE_OPTIONS, *_SHORT.values(), *_FLAGS, *_OTHERS))
SIZING_OPTIONS = frozenset((*SIZE_OPTIONS, "--array", "--time"))


def split_options(builder: JobBuilder, directive: Directive) -> Iterator[Option]:
    """Each under its long name. What is no known option is told to `findings`."""
    words, last = deque(directive.words), None
    while words:
        word = words.popleft()
        if word.lower() in ("hetjob", "packjob"):
            raise parse_error(directive.line, _("A job's nodes are all alike. Submit each part as a job of its own."))
        if not re.match("-[^-]|--.", word):
            _stray(builder, Option(word, "", directive.line), last)
            continue
        if word.startswith("--") or f"-{word.partition('=')[0]}" in KNOWN_OPTIONS:  # The latter has lost a hyphen.
            typed, attached, value = word.partition("=")
            name = _completed(typed)
        else:
            name, attached, value = _SHORT.get(word[1], word[:2]), word[2:], word[2:]
        if name in _FLAGS and not word.startswith("--") and value:
            words.appendleft(f"-{value}")
            value = ""
        elif not attached and name not in _FLAGS and words and not re.match("--?[A-Za-z]", words[0]):
            value = words.popleft()
        last = Option(name, value, directive.line)
        if name in KNOWN_OPTIONS:
            yield last
        else:
            builder.unknown(last, KNOWN_OPTIONS, SIZING_OPTIONS)


def _completed(typed: str) -> str:
    """The beginning of a name will do, if only one begins so."""
    if typed in KNOWN_OPTIONS or typed in _ALIASES:
        return _ALIASES.get(typed, typed)
    fitting = [name for name in KNOWN_OPTIONS if name.startswith(typed)]
    return fitting[0] if len(fitting) == 1 else typed


def _stray(builder: JobBuilder, word: Option, after: Option | None) -> None:
    advice = _("This is no option. Put a value with spaces in quotes, and a remark after #.")
    if after is None or after.name in SIZING_OPTIONS:
        raise parse_error(word.line, f"{word}: {advice}")
    builder.ignore(word, advice)


# What each #SBATCH option means for the job.


_ADVICE = {
    **dict.fromkeys(("--output", "--error", "--open-mode"), common.ABOUT_LOGS),
    **dict.fromkeys(("--mail-type", "--mail-user"), common.ABOUT_MAIL),
    "--requeue": common.ABOUT_RERUNS,
    "--hold": common.ABOUT_HOLDS,
    "--get-user-env": common.ABOUT_SHELL_VARIABLES,
    "--qos": gettext_lazy("Set priority or preemptible instead."),
    "--signal": gettext_lazy("A job gets SIGTERM when it is to stop, and SIGKILL after its project's grace period."),
    "--container-mounts": gettext_lazy("A job has its project's volumes."),
    "--switches": gettext_lazy("To keep the nodes in one rack, set topologyKey."),
}
_READ_APART = frozenset((*SIZING_OPTIONS, "--account", "--constraint", "--partition", "--exclusive"))


def read_slurm(builder: JobBuilder, directives: Iterable[Directive]) -> None:
    given: dict[str, Option] = {}
    for directive in directives:
        with builder.essential():
            for found in split_options(builder, directive):
                builder.keep_last(given, found)
    if option := given.get("--account"):
        builder.name_project(option)
    with builder.essential():
        gpus = read_gpus(builder, given)
        if option := given.get("--constraint"):
            builder.name_feature(option, option.value)
        if option := given.get("--partition"):
            builder.name_queue(option, option.value)
        read_size(builder, given, gpus)
    if option := given.get("--time"):
        with builder.essential():
            common.read_time(builder, option, parse_slurm_time(option))
    if option := given.get("--array"):
        with builder.essential():
            common.read_array(builder, option)
    for option in (each for name, each in given.items() if name not in _READ_APART):
        with builder.dispensable():
            _read_other(builder, option)


def _read_other(builder: JobBuilder, option: Option) -> None:
    match option.name:
        case "--job-name":
            builder.set("name", required_value(option), option)
        case "--chdir" | "--container-workdir":
            builder.set("workingDirectory", required_value(option), option)
        case "--container-image":
            builder.set("image", required_value(option).removeprefix("docker://").replace("#", "/", 1), option)
        case "--priority":
            common.read_priority(builder, option)
        case "--nice":
            common.read_priority(builder, replace(option, value=option.value or "100"), sign=-1)
        case "--dependency":
            common.read_dependencies(builder, option)
        case "--export":
            common.read_variables(builder, option)
        case "--exclude":
            builder.set("avoidNodes", parse_hosts(option), option)
        case "--nodelist" if len(hosts := parse_hosts(option)) == 1 and builder.job.get("nodes", 1) == 1:
            builder.set("nodeSelector", {"kubernetes.io/hostname": hosts[0]}, option)
        case "--nodelist":
            builder.ignore(option, _("Berth chooses the nodes. Narrow them with nodeSelector or avoidNodes."))
        case "--no-requeue":
            builder.set("retries", 0, option)
        case _:
            builder.ignore(option, str(_ADVICE.get(option.name, "")))
