"""`berth submit`. Options override the file, which overrides the environment, which overrides the defaults."""

import json
import os
import re
import sys
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from berth_client.cli import messages, parameters, terminal
from berth_client.cli.capacity import fetch_quotas
from berth_client.cli.failures import ExitCode, usage
from berth_client.cli.following import follow_to_end
from berth_client.client import Client, job_body, shell_text
from berth_client.errors import ServerError, Unreachable
from berth_client.jobs import Job
from berth_client.language import gettext as _
from berth_client.records import Imported

Text = str | None
Texts = list[str] | None
Number = int | None

_MAX_NAME_LENGTH = 60


def _option(metavar: str, about: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=about, show_default=False, **settings)


def submit(
    context: typer.Context,
    file: Annotated[
        Path | None,
        typer.Argument(
            metavar="[FILE] [-- COMMAND]",
            help=_("A .yaml or .json job file, a script, or - for a piped script. After a script, -- gives arguments."),
        ),
    ] = None,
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
    framework: Annotated[Text, _option("NAME", _("How the nodes meet, such as pytorch or mpi."), "--framework")] = None,
    kind: Annotated[Literal["regular", "distributed"] | None, typer.Option(help=_("By default by --nodes."))] = None,
    share_cores: Annotated[Number, _option("PERCENT", _("Of each shared card."), "--share-cores")] = None,
    share_memory: Annotated[Text, _option("SIZE", _("Of each shared card."), "--share-memory")] = None,
    env: Annotated[Texts, _option("NAME[=VALUE]", _("A variable; by default as in this shell."), "--env", "-e")] = None,
    secret: Annotated[Texts, _option("NAME", _("One of your secrets, as a variable."), "--secret")] = None,
    volume: Annotated[Texts, _option("NAME", _("A volume. By default all of the project's."), "--volume")] = None,
    git: Annotated[Text, _option("URL", _("A repository to check out on each node."), "--git")] = None,
    revision: Annotated[Text, _option("NAME", _("Its branch, tag or commit."), "--revision")] = None,
    git_secret: Annotated[Text, _option("NAME", _("The secret with its token or key."), "--git-secret")] = None,
    workdir: Annotated[Text, _option("PATH", _("The working directory in the container."), "--workdir")] = None,
    retries: Annotated[Number, _option("N", _("Further attempts after a failure."), "--retries")] = None,
    priority: Annotated[Number, _option("N", _("Higher goes first."), "--priority")] = None,
    preemptible: Annotated[bool, typer.Option("--preemptible", help=_("Borrow idle devices beyond quota."))] = False,
    after: Annotated[Texts, _option("ID", _("Wait for this job's success; or failure:ID, any:ID."), "--after")] = None,
    array: Annotated[Text, _option("INDICES", _("Such as 0-9. With :2 a step; with %3 a cap."), "--array")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help=_("Only say whether it would start now."))] = False,
    no_queue: Annotated[bool, typer.Option("--no-queue", help=_("Submit it only if it need not wait."))] = False,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help=_("Print its log, and exit with its exit code."))
    ] = False,
    key: Annotated[Text, _option("TEXT", _("A repeat with this key gives the first job."), "--idempotency-key")] = None,
    as_json: parameters.AsJson = False,
) -> None:
    if follow and (as_json or dry_run):
        raise usage(_("--follow goes with neither --json nor --dry-run."))
    if key is not None and not (key.strip() == key != "" and key.isascii() and key.isprintable()):
        raise usage(_("--idempotency-key: Use plain letters, digits and punctuation."))
    indices, _percent, max_running = (array or "").partition("%")
    share = {part: value for part, value in (("cores", share_cores), ("memory", share_memory)) if value is not None}
    options = {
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
        "framework": framework,
        "share": share or None,
        "env": _parse_variables(env),
        "secrets": secret or None,
        "volumes": volume or None,
        "gitRepository": git,
        "gitRevision": revision,
        "gitSecret": git_secret,
        "workingDirectory": workdir,
        "retries": retries,
        "priority": priority,
        "preemptible": preemptible or None,
        "dependencies": _parse_dependencies(after),
        "arrayIndices": indices or None,
        "arrayMaxRunning": max_running or None,
    }
    client = Client()
    imported = _read_file(client, file, options, has_command=bool(context.obj))
    # These warnings do not apply if the user gave the matching option.
    settled = {"unknown_device_type": device_type, "unknown_project": project, "no_devices": devices}
    warnings = [each for each in imported.warnings if settled.get(each.code) is None]
    terminal.warn(*(messages.at_line(each.line, each.message) for each in warnings))
    may_guess_type = all(each.code != "unknown_device_type" for each in warnings)
    body = _merge_job(imported.job, options, context.obj)
    body = _fill_in_defaults(client, body, file=file, may_guess_type=may_guess_type)
    if dry_run:
        raise typer.Exit(_dry_run(client, body, imported, may_queue=not no_queue, as_json=as_json))
    job = _submit_job(client, body, may_queue=not no_queue, key=key or uuid.uuid4().hex)
    if follow:
        raise typer.Exit(follow_to_end(job))
    if as_json:
        terminal.show_json(job.raw)
    else:
        print(job.id)


def _read_file(client: Client, file: Path | None, options: dict[str, Any], *, has_command: bool) -> Imported:
    if file is None:
        return Imported.of({"job": {}})
    if str(file) == "-":
        return client.read_script(sys.stdin.buffer.read(2**20), options)
    if not (file.exists() or has_command):
        raise usage(_("There is no file %(file)s. To run a command, put -- before it.") % {"file": file})
    return client.read_file(file, options)


def _dry_run(client: Client, body: dict[str, Any], imported: Imported, *, may_queue: bool, as_json: bool) -> int:
    forecast = client.forecast(body)
    if as_json:
        terminal.show_json({**forecast.raw, "job": body, "warnings": [each.raw for each in imported.warnings]})
    else:
        size = messages.size(body.get("nodes", 1), body["devicesPerNode"], body["deviceType"])
        verdict = messages.verdict(forecast, submitted=False)
        terminal.show(f"{body['name']}: {size}, {body['project']}", *verdict, *messages.amounts(forecast))
    if forecast.verdict == "refused":
        return ExitCode.REFUSED
    waits = forecast.verdict != "starts_now" or any(note.code == "first_of_array" for note in forecast.notes)
    return ExitCode.NOT_NOW if waits and not may_queue else 0


def _submit_job(client: Client, body: dict[str, Any], *, may_queue: bool, key: str) -> Job:
    if "command" not in body:
        raise usage(_("Give the command after --, as in: berth submit --image IMAGE -- python train.py"))
    if "image" not in body:
        raise usage(_("Give a container image with --image, or set BERTH_IMAGE."))
    try:
        job = client.submit(body, may_queue=may_queue, idempotency_key=key)
    except (Unreachable, ServerError, KeyboardInterrupt):
        message = _("The job may have been submitted. To be sure of exactly one, repeat with --idempotency-key %(key)s")
        terminal.warn(message % {"key": key})
        raise
    size = messages.size(job.nodes, job.devices_per_node, job.device_type)
    values = {"id": job.id, "size": size, "project": job.project}
    if job.array:
        message = _("Submitted array %(id)s: %(count)s jobs of %(size)s in %(project)s.")
        terminal.say(message % {**values, "count": job.array.size})
    else:
        terminal.say(_("Submitted job %(id)s: %(size)s in %(project)s.") % values)
    if job.forecast:
        terminal.say(*messages.amounts(job.forecast))
    if private := job.raw.get("privateVariables"):
        terminal.say(_("Encrypted, and hidden from your teammates: %(names)s.") % {"names": ", ".join(private)})
    if job.forecast and job.state == ("scheduling" if job.forecast.verdict == "starts_now" else "queued"):
        terminal.say(*messages.verdict(job.forecast))
    return job


def _merge_job(found: dict[str, Any], options: dict[str, Any], words: list[str] | None) -> dict[str, Any]:
    """`found` holds the file's fields, and `words` the arguments after `--`. Options that were not given are None."""
    given = {name: value for name, value in options.items() if value is not None}
    for name in given.keys() & found.keys() & {"env", "share"}:
        given[name] = {**(found[name] or {}), **given[name]}
    body = job_body(found, given)
    if words and body.get("batch"):
        body["batch"]["arguments"] = words
    elif words:
        body["command"] = shell_text(words)
    if re.search("[\ud800-\udfff]", json.dumps(body, ensure_ascii=False)):
        raise usage(_("An argument is not valid UTF-8, and so cannot be sent unchanged."))
    return body


def _fill_in_defaults(
    client: Client, body: dict[str, Any], *, file: Path | None, may_guess_type: bool
) -> dict[str, Any]:
    defaults = {"project": os.environ.get("BERTH_PROJECT"), "image": os.environ.get("BERTH_IMAGE")}
    defaults["name"] = file.stem if file and str(file) != "-" else _name_after_command(body)
    body = {name: value for name, value in defaults.items() if value} | body
    if body.keys() >= {"project", "deviceType", "devicesPerNode"}:
        return body
    if body.keys() >= {"project", "deviceType"}:
        quotas = client.quotas()  # If either is not open to the user, the server refuses the job and says why.
    else:
        quotas = fetch_quotas(client, body.get("project"), body.get("deviceType"))
        if "deviceType" not in body:
            # A job with devices rules out CPU-only types, whose limit is 0, and a job without devices prefers them.
            quotas = [each for each in quotas if bool(each.limit) == bool(body.get("devicesPerNode", 1))] or quotas
            body["deviceType"] = _pick_only("--type", (each.device_type for each in quotas), may_guess=may_guess_type)
        body = {"project": _pick_only("--project", (each.project for each in quotas)), **body}
    cpu_only = any(each.kind == "cpu" and each.device_type == body["deviceType"] for each in quotas)
    return {"devicesPerNode": 0 if cpu_only else 1, **body}


def _parse_variables(assignments: list[str] | None) -> dict[str, str] | None:
    """A name without a value takes its value from this shell."""
    found = {}
    for name, equals, value in (each.partition("=") for each in assignments or ()):
        if not equals and name not in os.environ:
            raise usage(_("--env %(name)s: This shell has no such variable. Write %(name)s=value.") % {"name": name})
        found[name] = value if equals else os.environ[name]
    return found or None


def _parse_dependencies(conditions: list[str] | None) -> list[dict[str, Any]] | None:
    found = [re.fullmatch(r"(?:(success|failure|any):)?([0-9]{1,18})", each) for each in conditions or ()]
    if not all(found):
        raise usage(_("--after: Write a job's id, or failure:ID or any:ID."))
    return [{"job": int(each[2]), "after": each[1] or "success"} for each in found if each] or None


def _pick_only(option: str, names: Iterable[str], *, may_guess: bool = True) -> str:
    choices = list(dict.fromkeys(names))
    if len(choices) > 1 or not may_guess:
        raise usage(_("Give %(option)s with one of: %(names)s.") % {"option": option, "names": ", ".join(choices)})
    return choices[0]


def _name_after_command(body: dict[str, Any]) -> str:
    lines = (line.strip() for line in body.get("command", "").splitlines())
    return next((line[:_MAX_NAME_LENGTH] for line in lines if line and not line.startswith("#")), "job")
