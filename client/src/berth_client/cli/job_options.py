"""The options of the commands that make a job: `berth submit`, `resume`, `clone`, `shell` and `notebook`."""

import inspect
import os
import re
import uuid
from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple

import typer

from berth_client.cli import parameters
from berth_client.cli.failures import usage
from berth_client.grids import parse_grid
from berth_client.language import gettext as _

Text = str | None
Texts = list[str] | None
Number = int | None


class JobOptions(NamedTuple):
    fields: dict[str, Any]  # The job's fields that were given, as the API spells them.
    dry_run: bool
    may_queue: bool
    follow: bool
    key: str
    as_json: bool


def with_job_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the options of `_read_options`. The command receives them in its parameter `options`."""
    own = {name: each for name, each in inspect.signature(command).parameters.items() if name != "options"}

    def run(**given: Any) -> None:
        command(**{name: given.pop(name) for name in own}, options=_read_options(**given))

    signature = inspect.Signature([*own.values(), *inspect.signature(_read_options).parameters.values()])
    vars(run)["__signature__"], run.__name__ = signature, command.__name__
    return run


def _option(metavar: str, about: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=about, show_default=False, **settings)


def _read_options(
    project: parameters.Project = None,
    device_type: parameters.DeviceType = None,
    devices: Annotated[
        Number, _option("N", _("Devices on each node. 1 by default, or 0 if CPU-only."), "--devices", "-d")
    ] = None,
    nodes: Annotated[Number, _option("N", _("1 by default."), "--nodes", "-N")] = None,
    image: Annotated[
        Text, _option("IMAGE", _("The container image. By default $BERTH_IMAGE."), "--image", "-i")
    ] = None,
    name: Annotated[Text, _option("TEXT", _("By default the file's name, or the command."), "--name")] = None,
    cpu: Annotated[Text, _option("N", _("CPUs on each node."), "--cpu")] = None,
    memory: Annotated[Text, _option("SIZE", _("On each node, such as 64Gi."), "--memory")] = None,
    disk: Annotated[Text, _option("SIZE", _("Local scratch space on each node, such as 200Gi."), "--disk")] = None,
    time: Annotated[
        Number, _option("TIME", _("The time limit, such as 90m or 12h."), "--time", parser=parameters.parse_duration)
    ] = None,
    total_time: Annotated[
        Number,
        _option(
            "TIME",
            _("Queue it again at its limit, up to this total."),
            "--total-time",
            parser=parameters.parse_duration,
        ),
    ] = None,
    signal_before: Annotated[
        Number,
        _option(
            "TIME", _("Send a signal so long before the limit."), "--signal-before", parser=parameters.parse_duration
        ),
    ] = None,
    signal: Annotated[Text, _option("NAME", _("That signal. USR1 by default."), "--signal")] = None,
    framework: Annotated[Text, _option("NAME", _("How the nodes meet, such as pytorch or mpi."), "--framework")] = None,
    run_on: Annotated[
        Literal["first-node", "each-node"] | None,
        typer.Option(help=_("Where a script runs. By default on the first node if it calls srun or the like.")),
    ] = None,
    kind: Annotated[Literal["regular", "distributed"] | None, typer.Option(help=_("By default by --nodes."))] = None,
    share_cores: Annotated[Number, _option("PERCENT", _("Of each shared card."), "--share-cores")] = None,
    share_memory: Annotated[Text, _option("SIZE", _("Of each shared card."), "--share-memory")] = None,
    env: Annotated[Texts, _option("NAME[=VALUE]", _("A variable; by default as in this shell."), "--env", "-e")] = None,
    secret: Annotated[Texts, _option("NAME", _("One of your secrets, as a variable."), "--secret")] = None,
    volume: Annotated[Texts, _option("NAME", _("A volume. By default all of the project's."), "--volume")] = None,
    code: Annotated[
        Text,
        _option("DIR", _("A folder or an archive to upload, and run the job in. By default $BERTH_CODE."), "--code"),
    ] = None,
    git: Annotated[Text, _option("URL", _("A repository to check out on each node."), "--git")] = None,
    revision: Annotated[Text, _option("NAME", _("Its branch, tag or commit."), "--revision")] = None,
    git_secret: Annotated[Text, _option("NAME", _("The secret with its token or key."), "--git-secret")] = None,
    workdir: Annotated[Text, _option("PATH", _("The working directory in the container."), "--workdir")] = None,
    requirements: Annotated[
        Text, _option("FILE", _("A requirements.txt in the code, to install first."), "--requirements", "-r")
    ] = None,
    setup: Annotated[Text, _option("COMMAND", _("Shell text to run first on each node."), "--setup")] = None,
    application: Annotated[
        Text, _option("NAME", _("Run this in place of a command, such as jupyter."), "--application")
    ] = None,
    idle_timeout: Annotated[
        Number,
        _option("TIME", _("End the session after so long unused."), "--idle-timeout", parser=parameters.parse_duration),
    ] = None,
    port: Annotated[list[int] | None, _option("N", _("A port to link to from the job's page."), "--port")] = None,
    retries: Annotated[Number, _option("N", _("Further attempts after a failure."), "--retries")] = None,
    requeue: Annotated[bool, typer.Option("--requeue", help=_("Run it again if a node is lost or drained."))] = False,
    email_on: Annotated[Texts, _option("EVENT", _("start, end, failure or never."), "--email-on")] = None,
    priority: Annotated[Number, _option("N", _("Higher goes first."), "--priority")] = None,
    preemptible: Annotated[bool, typer.Option("--preemptible", help=_("Borrow idle devices beyond quota."))] = False,
    after: Annotated[Texts, _option("ID", _("Wait for this job's success; or failure:ID, any:ID."), "--after")] = None,
    array: Annotated[Text, _option("INDICES", _("Such as 0-9. With :2 a step; with %3 a cap."), "--array")] = None,
    sweep: Annotated[
        Texts, _option("NAME=A,B", _("A job for each value, which replaces {NAME}. Repeat it for a grid."), "--sweep")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help=_("Only say whether it would start now."))] = False,
    no_queue: Annotated[bool, typer.Option("--no-queue", help=_("Submit it only if it need not wait."))] = False,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help=_("Print its log, and exit with its exit code."))
    ] = False,
    key: Annotated[Text, _option("TEXT", _("A repeat with this key gives the first job."), "--idempotency-key")] = None,
    as_json: parameters.AsJson = False,
) -> JobOptions:
    if follow and (as_json or dry_run):
        raise usage(_("--follow goes with neither --json nor --dry-run."))
    if key is not None and not (key.strip() == key != "" and key.isascii() and key.isprintable()):
        raise usage(_("--idempotency-key: Use plain letters, digits and punctuation."))
    indices, _percent, max_running = (array or "").partition("%")
    share = {part: value for part, value in (("cores", share_cores), ("memory", share_memory)) if value is not None}
    fields = {
        "project": project,
        "deviceType": device_type,
        "devicesPerNode": devices,
        "nodes": nodes,
        "kind": kind,
        "image": image,
        "name": name,
        "cpu": cpu,
        "memory": memory,
        "disk": disk,
        "timeLimitSeconds": time,
        "totalTimeSeconds": total_time,
        "signalBeforeSeconds": signal_before,
        "signal": signal and signal.upper().removeprefix("SIG"),
        "framework": framework,
        "batch": run_on and {"runOn": run_on},
        "share": share or None,
        "env": _parse_variables(env),
        "secrets": secret or None,
        "volumes": volume or None,
        "code": code,
        "gitRepository": git,
        "gitRevision": revision,
        "gitSecret": git_secret,
        "workingDirectory": workdir,
        "requirements": requirements,
        "setup": setup,
        "application": application,
        "idleTimeoutSeconds": idle_timeout,
        "ports": port or None,
        "retries": retries,
        "requeue": requeue or None,
        "emailOn": ",".join(email_on).split(",") if email_on else None,
        "sweep": _parse_sweep(sweep),
        "priority": priority,
        "preemptible": preemptible or None,
        "dependencies": _parse_dependencies(after),
        "arrayIndices": indices or None,
        "arrayMaxRunning": max_running or None,
    }
    given = {name: value for name, value in fields.items() if value is not None}
    return JobOptions(given, dry_run, not no_queue, follow, key or uuid.uuid4().hex, as_json)


def _parse_variables(assignments: list[str] | None) -> dict[str, str] | None:
    """A name without a value takes its value from this shell."""
    found = {}
    for name, equals, value in (each.partition("=") for each in assignments or ()):
        if not equals and name not in os.environ:
            raise usage(_("--env %(name)s: This shell has no such variable. Write %(name)s=value.") % {"name": name})
        found[name] = value if equals else os.environ[name]
    return found or None


def _parse_sweep(axes: list[str] | None) -> list[dict[str, list[str]]] | None:
    if (grid := parse_grid(" ".join(axes or ()))) is None:
        raise usage(_("--sweep: Write NAME=A,B,C, once for each name. Put a value with a space or a comma in quotes."))
    return [grid] if grid else None


def _parse_dependencies(conditions: list[str] | None) -> list[dict[str, Any]] | None:
    found = [re.fullmatch(r"(?:(success|failure|any):)?([0-9]{1,18})", each) for each in conditions or ()]
    if not all(found):
        raise usage(_("--after: Write a job's id, or failure:ID or any:ID."))
    return [{"job": int(each[2]), "after": each[1] or "success"} for each in found if each] or None
