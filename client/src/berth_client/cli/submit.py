"""`berth submit`. Options override the file, which overrides the environment, which overrides the defaults."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from berth_client.bodies import job_body, shell_text, without_code
from berth_client.cli import code, messages, terminal
from berth_client.cli.capacity import fetch_quotas, resolve_type
from berth_client.cli.failures import ExitCode, usage
from berth_client.cli.following import follow_to_end
from berth_client.cli.job_options import JobOptions, with_job_options
from berth_client.client import Client
from berth_client.errors import ServerError, Unreachable
from berth_client.jobs import Job
from berth_client.language import gettext as _
from berth_client.records import Forecast, Imported, Reason

_MAX_NAME_LENGTH = 60
_RUN_IN_THE_USERS_IMAGE = ("shell", "jupyter")  # For any other application, BERTH_IMAGE does not replace the site's.
# A file's warning does not apply if an option gives this field.
_SETTLED_BY = {"unknown_device_type": "deviceType", "unknown_project": "project", "no_devices": "devicesPerNode"}
_CHOICE = "runs_on_first_node"  # This warning only shows what the import has chosen.


@with_job_options
def submit(
    context: typer.Context,
    file: Annotated[
        Path | None,
        typer.Argument(
            metavar="[FILE] [-- COMMAND]",
            help=_("A .yaml or .json job file, a script, or - for a piped script. After a script, -- gives arguments."),
        ),
    ] = None,
    *,
    options: JobOptions,
) -> None:
    client = Client()
    send_job(partial(client.submit, prepare_submission(client, options, file, context.obj)), options)


def prepare_submission(
    client: Client, options: JobOptions, file: Path | None = None, words: list[str] | None = None
) -> dict[str, Any]:
    """Returns the job's body, after uploading its code. A dry run ends here."""
    options = with_exact_type(client, options, os.environ.get("BERTH_PROJECT"))
    imported = _read_file(client, file, options.fields, has_command=bool(words))
    warnings = [each for each in imported.warnings if _SETTLED_BY.get(each.code) not in options.fields]
    terminal.say(*(each.message for each in warnings if each.code == _CHOICE))
    terminal.warn(*(messages.at_line(each.line, each.message) for each in warnings if each.code != _CHOICE))
    may_guess_type = all(each.code != "unknown_device_type" for each in warnings)
    body = merge_job(imported.job, options.fields, words)
    if "deviceType" in body.keys() - options.fields.keys() and not body.get("batch"):  # It is from a job file.
        body["deviceType"] = resolve_type(client, body["deviceType"], body.get("project"))
    body = _fill_in_defaults(client, body, file=file, may_guess_type=may_guess_type)
    code.check_code_source(body)
    if options.dry_run:
        preview = code.preview_code(client, body, as_json=options.as_json)
        raise typer.Exit(show_dry_run(client.forecast(body), body, options, imported.warnings, preview))
    if "command" not in body and "application" not in body:
        raise usage(_("Give the command after --, as in: berth submit --image IMAGE -- python train.py"))
    if "image" not in body and "application" not in body:
        raise usage(_("Give a container image with --image, or set BERTH_IMAGE."))
    return code.upload_code(client, body, body["project"])


def with_exact_type(client: Client, options: JobOptions, default_project: str | None) -> JobOptions:
    fields = options.fields
    if name := resolve_type(client, fields.get("deviceType"), fields.get("project", default_project)):
        return options._replace(fields=fields | {"deviceType": name})
    return options


def _read_file(client: Client, file: Path | None, options: dict[str, Any], *, has_command: bool) -> Imported:
    if file is None:
        return Imported.of({"job": {}})
    if str(file) == "-":
        return client.read_script(sys.stdin.buffer.read(2**20), options)
    if not (file.exists() or has_command):
        raise usage(_("There is no file %(file)s. To run a command, put -- before it.") % {"file": file})
    return client.read_file(file, options)


def show_dry_run(
    forecast: Forecast,
    body: dict[str, Any],
    options: JobOptions,
    warnings: Iterable[Reason] = (),
    preview: dict[str, Any] | None = None,
) -> int:
    """Returns the exit code. `preview` is what `preview_code` has returned."""
    if options.as_json:
        terminal.show_json(
            {**forecast.raw, **(preview or {}), "job": body, "warnings": [each.raw for each in warnings]}
        )
    else:
        size = messages.size(body.get("nodes", 1), body["devicesPerNode"], body["deviceType"])
        verdict = messages.verdict(forecast, submitted=False)
        terminal.show(f"{body['name']}: {size}, {body['project']}", *verdict, *messages.amounts(forecast))
    if forecast.verdict == "refused":
        return ExitCode.REFUSED
    waits = forecast.verdict != "starts_now" or any(note.code == "first_of_array" for note in forecast.notes)
    return ExitCode.NOT_NOW if waits and not options.may_queue else 0


def send_job(send: Callable[..., Job], options: JobOptions) -> None:
    """Makes the job by calling `send`. Then it prints the job's id, or follows the job."""
    job = send_and_announce(send, options)
    if options.follow:
        raise typer.Exit(follow_to_end(job))
    if options.as_json:
        terminal.show_json(job.raw)
    else:
        print(job.id)


def send_and_announce(send: Callable[..., Job], options: JobOptions) -> Job:
    try:
        job = send(may_queue=options.may_queue, idempotency_key=options.key)
    except (Unreachable, ServerError, KeyboardInterrupt):
        message = _("The job may have been submitted. To be sure of exactly one, repeat with --idempotency-key %(key)s")
        terminal.warn(message % {"key": options.key})
        raise
    _announce(job)
    return job


def _announce(job: Job) -> None:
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


def merge_job(
    found: dict[str, Any], options: dict[str, Any], words: list[str] | None, sweep: Any = None
) -> dict[str, Any]:
    """`found` holds the file's fields, and `words` the arguments after `--`. `sweep` is that of a job to copy."""
    given = dict(options)
    if "batch" in given and not found.get("batch"):
        raise usage(_("--run-on is for a PBS or Slurm script."))
    for name in given.keys() & found.keys() & {"env", "share", "batch"}:
        given[name] = {**(found[name] or {}), **given[name]}
    if "sweep" in given and (grids := found.get("sweep") or sweep):
        given["sweep"] = [grid | given["sweep"][0] for grid in grids]
    body = job_body(found, given)
    if words and body.get("batch"):
        body["batch"]["arguments"] = words
    elif words:
        body["command"] = shell_text(words, body.get("sweep", sweep))
    if re.search("[\ud800-\udfff]", json.dumps(without_code(body), ensure_ascii=False)):
        raise usage(_("An argument is not valid UTF-8, and so cannot be sent unchanged."))
    return body


def _fill_in_defaults(
    client: Client, body: dict[str, Any], *, file: Path | None, may_guess_type: bool
) -> dict[str, Any]:
    defaults = {"project": os.environ.get("BERTH_PROJECT"), "image": os.environ.get("BERTH_IMAGE")}
    defaults["name"] = file.stem if file and str(file) != "-" else name_after_command(body)
    if not body.keys() & {"codeSnapshot", "gitRepository"}:
        defaults["code"] = os.environ.get("BERTH_CODE")
    if application := body.get("application"):
        defaults["name"] = application
        if application not in _RUN_IN_THE_USERS_IMAGE:
            defaults |= {"image": None, "code": None}
    body = {name: value for name, value in defaults.items() if value} | body
    if body.keys() >= {"project", "deviceType", "devicesPerNode"}:
        return body
    if body.get("batch") and not body.keys() & {"deviceType", "devicesPerNode"}:
        raise _no_device_count()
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
    if body.get("batch") and not cpu_only and "devicesPerNode" not in body:
        raise _no_device_count()
    return {"devicesPerNode": 0 if cpu_only else 1, **body}


def _no_device_count() -> Exception:
    return usage(_("Give the number of GPUs on each node with --devices, which may be 0."))


def _pick_only(option: str, names: Iterable[str], *, may_guess: bool = True) -> str:
    choices = list(dict.fromkeys(names))
    if len(choices) > 1 or not may_guess:
        raise usage(_("Give %(option)s with one of: %(names)s.") % {"option": option, "names": ", ".join(choices)})
    return choices[0]


def name_after_command(body: Mapping[str, Any]) -> str:
    lines = (line.strip() for line in body.get("command", "").splitlines())
    return next((line[:_MAX_NAME_LENGTH].rstrip() for line in lines if line and not line.startswith("#")), "job")
