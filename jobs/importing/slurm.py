"""Reads #SBATCH options into a job's fields."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace

from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from core.units import format_list
from jobs.importing import common
from jobs.importing.builder import JobBuilder
from jobs.importing.directives import Directive, Option
from jobs.importing.results import parse_error
from jobs.importing.slurm_sizes import SIZE_OPTIONS, parse_hosts, read_type_and_size
from jobs.models.choices import SIGNAL_NUMBERS, Signal


def _long(names: str) -> tuple[str, ...]:
    return tuple(f"--{name}" for name in names.split())


_TIME = re.compile(r"(?:([0-9]{1,9})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})")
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
KNOWN_OPTIONS = frozenset((*SIZE_OPTIONS, *_SHORT.values(), *_FLAGS, *_OTHERS))
_SIZING_OPTIONS = frozenset((*SIZE_OPTIONS, "--array", "--time"))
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
        read_type_and_size(builder, given)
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
            builder.set("avoidNodes", parse_hosts(option), option)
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
