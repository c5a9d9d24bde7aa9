"""What each #SBATCH option means for the job."""

from collections.abc import Iterable
from dataclasses import replace

from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from jobs.importing import common
from jobs.importing.directives import Directive, Option
from jobs.importing.findings import Findings, filled
from jobs.importing.slurm_options import SIZING, options_of
from jobs.importing.slurm_size import read_gpus, read_size
from jobs.importing.units import hosts_of, slurm_seconds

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
_READ_APART = frozenset((*SIZING, "--account", "--constraint", "--partition", "--exclusive"))


def read_slurm(findings: Findings, directives: Iterable[Directive]) -> None:
    given: dict[str, Option] = {}
    for directive in directives:
        with findings.essential():
            for found in options_of(findings, directive):
                findings.keep_last(given, found)
    if option := given.get("--account"):
        findings.name_project(option)
    with findings.essential():
        gpus = read_gpus(findings, given)
        if option := given.get("--constraint"):
            findings.name_feature(option, option.value)
        if option := given.get("--partition"):
            findings.name_queue(option, option.value)
        read_size(findings, given, gpus)
    if option := given.get("--time"):
        with findings.essential():
            common.read_time(findings, option, slurm_seconds(option))
    if option := given.get("--array"):
        with findings.essential():
            common.read_array(findings, option)
    for option in (each for name, each in given.items() if name not in _READ_APART):
        with findings.dispensable():
            _read_other(findings, option)


def _read_other(findings: Findings, option: Option) -> None:
    match option.name:
        case "--job-name":
            findings.set("name", filled(option), option)
        case "--chdir" | "--container-workdir":
            findings.set("workingDirectory", filled(option), option)
        case "--container-image":
            findings.set("image", filled(option).removeprefix("docker://").replace("#", "/", 1), option)
        case "--priority":
            common.read_priority(findings, option)
        case "--nice":
            common.read_priority(findings, replace(option, value=option.value or "100"), sign=-1)
        case "--dependency":
            common.read_dependencies(findings, option)
        case "--export":
            common.read_variables(findings, option)
        case "--exclude":
            findings.set("avoidNodes", hosts_of(option), option)
        case "--nodelist" if len(hosts := hosts_of(option)) == 1 and findings.job.get("nodes", 1) == 1:
            findings.set("nodeSelector", {"kubernetes.io/hostname": hosts[0]}, option)
        case "--nodelist":
            findings.ignore(option, _("Berth chooses the nodes. Narrow them with nodeSelector or avoidNodes."))
        case "--no-requeue":
            findings.set("retries", 0, option)
        case _:
            findings.ignore(option, str(_ADVICE.get(option.name, "")))
