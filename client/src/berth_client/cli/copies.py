"""`berth resume` and `berth clone`. Options replace the fields of the original job."""

from functools import partial
from typing import Any

import typer

from berth_client.bodies import without_code
from berth_client.cli import code, parameters
from berth_client.cli.job_options import JobOptions, with_job_options
from berth_client.cli.submit import merge_job, name_after_command, send_job, show_dry_run, with_exact_type
from berth_client.client import Client
from berth_client.jobs import CopyKind, Job

_HIDDEN = "[hidden credential]"
_NO_CODE = dict.fromkeys(("codeSnapshot", "gitRepository", "gitRevision", "gitSecret"))


@with_job_options
def resume(
    context: typer.Context, id: parameters.JobId, alone: parameters.Alone = False, *, options: JobOptions
) -> None:
    _copy("resume", id, options, context.obj, alone=alone)


@with_job_options
def clone(
    context: typer.Context, id: parameters.JobId, alone: parameters.Alone = False, *, options: JobOptions
) -> None:
    _copy("clone", id, options, context.obj, alone=alone)


def _copy(kind: CopyKind, id: int, options: JobOptions, words: list[str] | None, *, alone: bool) -> None:
    client = Client()
    original = client.job(id)
    options = with_exact_type(client, options, original.project)
    changes = merge_job(_parts_to_extend(original, options.fields, words), options.fields, words, original.raw["sweep"])
    if "command" in changes and original.name == name_after_command(original.raw):
        changes.setdefault("name", name_after_command(changes))
    if "code" in changes:
        code.check_code_source(changes)
    if options.dry_run:
        preview = code.preview_code(client, changes, as_json=options.as_json)
        sent = _NO_CODE | without_code(changes) if "code" in changes else changes
        planned = original.forecast_copy(kind, alone=alone, **sent)
        raise typer.Exit(show_dry_run(planned.forecast, planned.job, options, preview=preview))
    changes = code.upload_code(client, changes, changes.get("project", original.project))
    send_job(partial(original.resume if kind == "resume" else original.clone, alone=alone, **changes), options)


def _parts_to_extend(original: Job, given: dict[str, Any], words: list[str] | None) -> dict[str, Any]:
    """The API replaces each of these fields whole, while an option or the words after `--` change only a part."""
    readable = {name: value for name, value in original.raw["env"].items() if value != _HIDDEN}
    parts = {"env": readable, "share": original.raw["share"], "batch": original.raw["batch"]}
    return {name: value for name, value in parts.items() if value and (name in given or (name == "batch" and words))}
