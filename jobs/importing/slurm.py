"""Reads #SBATCH options into a job's fields."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from core.units import format_list
from jobs.importing import common
from jobs.importing.builder import JobBuilder
from jobs.importing.common import Amount, devices_per_node, read_count, require_agreement, set_size
from jobs.importing.directives import MIB, Directive, Option
from jobs.importing.results import WarningCode, parse_error
from jobs.models.choices import SIGNAL_NUMBERS, Signal


def _long(names: str) -> tuple[str, ...]:
    return tuple(f"--{name}" for name in names.split())


_TIME = re.compile(r"(?:([0-9]{1,9})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})")
_HOSTS = re.compile(r"([^,\[\]]*)(?:\[([0-9,-]+)\]([^,\[\]]*))?(?:,|\Z)")
_MAX_HOSTS = 1000
_DEVICE_GRES = ("gpu", "npu", "dcu")
_DEVICE_LOOKALIKE = re.compile(r"[gpu]{2,4}[s0-9]*|mps|shard")  # These are typos of gpu, or parts of a card.
_GPU_OPTIONS = ("--gpus-per-node", "--gpus", "--gpus-per-task")
_MEMORY_OPTIONS = ("--mem", "--mem-per-cpu", "--mem-per-gpu")
_PER_SOCKET_OPTIONS = ("--gpus-per-socket", "--ntasks-per-socket")
_SIZE_OPTIONS = (
    *("--nodes", "--ntasks", "--ntasks-per-node", "--cpus-per-task", "--cpus-per-gpu", "--mincpus", "--gres"),
    *_GPU_OPTIONS,
    *_MEMORY_OPTIONS,
    *_PER_SOCKET_OPTIONS,
    *("--ntasks-per-gpu", "--tres-per-task"),
)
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
# These options take a value only after an equals sign, if at all.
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
KNOWN_OPTIONS = frozenset((*_SIZE_OPTIONS, *_SHORT.values(), *_FLAGS, *_OTHERS))
_SIZING_OPTIONS = frozenset((*_SIZE_OPTIONS, "--array", "--time"))
_READ_SEPARATELY = frozenset((*_SIZING_OPTIONS, "--account", "--constraint", "--partition", "--exclusive"))
# Berth ignores these options, and the warning gives this advice.
_ADVICE = {
    "--mail-user": common.ABOUT_ADDRESSES,
    "--hold": common.ABOUT_HOLDS,
    "--get-user-env": common.ABOUT_SHELL_VARIABLES,
    "--qos": gettext_lazy("Set priority or preemptible instead."),
    "--container-mounts": gettext_lazy("A job has its project's volumes."),
    "--switches": gettext_lazy("To keep the nodes in one rack, set topologyKey."),
}
_EMAILS = {
    **dict.fromkeys(("FAIL", "TIME_LIMIT", "INVALID_DEPEND"), "failure"),
    "BEGIN": "start",
    "END": "end",
    "ALL": "start end failure",
    "NONE": "never",
}
# As under Slurm, srun finds these options of the job in variables.
_FOR_SRUN = {
    "--gpu-bind": "SLURM_GPU_BIND",
    "--distribution": "SLURM_DISTRIBUTION",
    "--gpus-per-task": "SLURM_GPUS_PER_TASK",
}


def read_slurm(builder: JobBuilder, directives: Iterable[Directive]) -> None:
    given: dict[str, Option] = {}
    for directive in directives:
        with builder.collect_errors():
            for found in _split_options(builder, directive):
                if found.name == "--mail-type" and (earlier := given.pop(found.name, None)):  # These add up.
                    builder.add_option(given, replace(found, value=f"{earlier.value},{found.value}"))
                else:
                    builder.add_option(given, found)
    if option := given.get("--account"):
        builder.match_project(option)
    with builder.collect_errors():
        _restate_by_node_and_task(builder, given)
        gpus = _read_gpus(builder, given)
        if option := given.get("--constraint"):
            builder.match_feature(option, option.value)
        if option := given.get("--partition"):
            builder.match_queue(option, option.value)
        if (option := given.get("--nodelist")) and len(hosts := _parse_hosts(option)) == 1:
            _read_node(builder, given, hosts[0])
        _read_size(builder, given, gpus)
    if option := given.get("--time"):
        with builder.collect_errors():
            common.read_time(builder, option, _parse_time(option))
    if option := given.get("--array"):
        with builder.collect_errors():
            common.read_array(builder, option)
    for option in (each for name, each in given.items() if name not in _READ_SEPARATELY):
        with builder.errors_as_warnings():
            _read_other_option(builder, option)
    for name in given.keys() & _FOR_SRUN.keys():
        with builder.errors_as_warnings():
            builder.set_variable(_FOR_SRUN[name], given[name].required_value(), given[name])


def _read_node(builder: JobBuilder, given: dict[str, Option], node: str) -> None:
    if (nodes := _given_nodes(given)) is None or nodes.amount == 1:
        with builder.errors_as_warnings():
            builder.pin_to_node(given["--nodelist"], node)


def _read_other_option(builder: JobBuilder, option: Option) -> None:
    match option.name:
        case "--output" | "--error":
            builder.set_file(option.name.removeprefix("--"), option.required_value(), option)
        case "--mail-type":
            common.read_email(builder, option, option.required_value().upper().split(","), _EMAILS)
        case "--job-name":
            builder.set("name", option.required_value(), option)
        case "--chdir" | "--container-workdir":
            builder.set("workingDirectory", option.required_value(), option)
        case "--container-image":
            builder.set("image", option.required_value().removeprefix("docker://").replace("#", "/", 1), option)
        case "--priority":
            common.read_priority(builder, option)
        case "--nice":
            common.read_priority(builder, replace(option, value=option.value or "100"), sign=-1)
        case "--dependency":
            common.read_dependencies(builder, option)
        case "--export":
            common.read_variables(builder, option)
        case "--exclude":
            builder.set("avoidNodes", _parse_hosts(option), option)
        case "--nodelist" if "nodeSelector" not in builder.job or builder.job.get("nodes", 1) > 1:
            builder.job.pop("nodeSelector", None)
            builder.ignore(option, str(common.ABOUT_NODE_LISTS))
        case "--signal":
            _read_signal(builder, option)
        case "--requeue" | "--no-requeue":
            common.read_requeue(builder, option, is_wanted=option.name == "--requeue")
        case "--nodelist" | "--open-mode" | "--wait-all-nodes" | "--gpu-bind" | "--distribution":
            pass  # These are read elsewhere, or ask for what Berth always does.
        case _:
            builder.ignore(option, str(_ADVICE.get(option.name, "")))


def _read_signal(builder: JobBuilder, option: Option) -> None:
    found = re.fullmatch(r"(?:[BR]{1,2}:)?(?:SIG)?(\w+)(?:@([0-9]{1,5}))?", option.value.upper())
    named = (each for each, number in SIGNAL_NUMBERS.items() if found and found[1] in (each, str(number)))
    if not (found and (signal := next(named, None))):
        raise option.error(_("Write one of %(names)s, as in USR1@300.") % {"names": format_list(Signal.values)})
    builder.set("signal", signal.value, option)
    builder.set("signalBeforeSeconds", max(1, int(found[2] or 60)), option)
    if "B" in option.value.upper().rpartition(":")[0]:
        builder.batch["signalScriptOnly"] = True


def _parse_time(option: Option) -> int:
    """Returns seconds, or 0 for no limit."""
    if option.value.lower() in ("infinite", "unlimited", "-1"):
        return 0
    if (found := _TIME.fullmatch(option.value)) is None:
        raise option.error(_("Write minutes, or a time such as 12:00:00 or 2-00:00:00."))
    parts = [int(part) for part in found[2].split(":")]
    units = (3600, 60, 1) if found[1] or len(parts) == 3 else (60, 1)
    return int(found[1] or 0) * 86400 + sum(part * unit for part, unit in zip(parts, units, strict=False))


def _parse_hosts(option: Option) -> list[str]:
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


# Splitting a directive into options


def _split_options(builder: JobBuilder, directive: Directive) -> Iterator[Option]:
    """Yields a directive's options under their long names, as sbatch's getopt reads them. It reports unknown ones."""
    words, last = deque(directive.words), None
    while words:
        word = words.popleft()
        if word.lower() in ("hetjob", "packjob"):
            raise parse_error(directive.line, _("A job's nodes are all alike. Submit each part as a job of its own."))
        if not re.match("-[^-]|--.", word):
            _report_stray_word(builder, Option(word, "", directive.line), last)
            continue
        if word.startswith("--") or f"-{word.partition('=')[0]}" in KNOWN_OPTIONS:
            # The second case is a long option with one hyphen, which is then reported as misspelt.
            typed, attached, value = word.partition("=")
            name = _expand_abbreviation(typed)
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
            builder.report_unknown(last, KNOWN_OPTIONS, _SIZING_OPTIONS)


def _expand_abbreviation(typed: str) -> str:
    """sbatch accepts any prefix that fits only one option."""
    if typed in KNOWN_OPTIONS or typed in _ALIASES:
        return _ALIASES.get(typed, typed)
    fitting = [name for name in KNOWN_OPTIONS if name.startswith(typed)]
    return fitting[0] if len(fitting) == 1 else typed


def _report_stray_word(builder: JobBuilder, word: Option, after: Option | None) -> None:
    advice = _("This is no option. Put a value with spaces in quotes, and a comment after #.")
    if after is None or after.name in _SIZING_OPTIONS:
        raise parse_error(word.line, f"{word}: {advice}")
    builder.ignore(word, advice)


# The job's size. Slurm counts by job, node, task, CPU and GPU, and Berth counts by node.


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
    if (option := given.get("--nodelist")) and len(hosts := set(_parse_hosts(option))) > 1:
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
