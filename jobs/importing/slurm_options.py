"""The words of an #SBATCH line, as sbatch's getopt reads them."""

import re
from collections import deque
from collections.abc import Iterator

from django.utils.translation import gettext as _

from jobs.importing.directives import Directive, Option
from jobs.importing.findings import Findings
from jobs.importing.outcome import unreadable
from jobs.importing.slurm_size import SIZE_OPTIONS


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
KNOWN = frozenset((*SIZE_OPTIONS, *_SHORT.values(), *_FLAGS, *_OTHERS))
SIZING = frozenset((*SIZE_OPTIONS, "--array", "--time"))


def options_of(findings: Findings, directive: Directive) -> Iterator[Option]:
    """Each under its long name. What is no known option is told to `findings`."""
    words, last = deque(directive.words), None
    while words:
        word = words.popleft()
        if word.lower() in ("hetjob", "packjob"):
            raise unreadable(directive.line, _("A job's nodes are all alike. Submit each part as a job of its own."))
        if not re.match("-[^-]|--.", word):
            _stray(findings, Option(word, "", directive.line), last)
            continue
        if word.startswith("--") or f"-{word.partition('=')[0]}" in KNOWN:  # The latter has lost a hyphen.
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
        if name in KNOWN:
            yield last
        else:
            findings.unknown(last, KNOWN, SIZING)


def _completed(typed: str) -> str:
    """The beginning of a name will do, if only one begins so."""
    if typed in KNOWN or typed in _ALIASES:
        return _ALIASES.get(typed, typed)
    fitting = [name for name in KNOWN if name.startswith(typed)]
    return fitting[0] if len(fitting) == 1 else typed


def _stray(findings: Findings, word: Option, after: Option | None) -> None:
    advice = _("This is no option. Put a value with spaces in quotes, and a remark after #.")
    if after is None or after.name in SIZING:
        raise unreadable(word.line, f"{word}: {advice}")
    findings.ignore(word, advice)
