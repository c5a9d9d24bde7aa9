"""`berth ls`, `show`, `cancel`, `hold` and `release`."""

from collections.abc import Callable
from enum import StrEnum
from itertools import islice
from typing import Annotated, cast, get_args

import typer

from berth_client.cli import messages, parameters, terminal
from berth_client.cli.failures import report
from berth_client.cli.parameters import Alone, AsJson, JobIds
from berth_client.client import Client
from berth_client.errors import Conflict, Forbidden, NotFound
from berth_client.jobs import Job
from berth_client.language import gettext as _
from berth_client.records import State

_MAX_NAME_LENGTH = 40
_StateName = StrEnum("_StateName", get_args(State))  # type: ignore[misc]  # typer takes no list of literals.


def ls(
    everyone: Annotated[bool, typer.Option("--all", "-a", help=_("Your teammates' jobs too."))] = False,
    project: parameters.Project = None,
    states: Annotated[
        list[_StateName] | None,
        typer.Option("--state", "-s", help=_("Only jobs in this state. Repeat it for several.")),
    ] = None,
    search: Annotated[
        str | None, typer.Option(metavar="TEXT", help=_("Words in the name, image or owner; or an id."))
    ] = None,
    array: Annotated[int | None, typer.Option(metavar="ID", min=1, help=_("The jobs of this array."))] = None,
    limit: Annotated[int, typer.Option("--limit", "-n", metavar="N", min=0, help=_("At most so many. 0: all."))] = 20,
    as_json: parameters.AsJson = False,
) -> None:
    client, state = Client(), [cast(State, each.value) for each in states or ()]
    user, folded = None if everyone or array else client.me().username, not (array or state or as_json)
    page_size = min(limit + 1, 500) if limit else 500
    found = client.jobs(
        project=project, user=user, state=state, search=search, array=array, fold_arrays=folded, page_size=page_size
    )
    jobs = list(islice(found, limit or None))
    if as_json:
        terminal.show_json([job.raw for job in jobs])
    elif jobs:
        rows = [_row(job, folded=folded, with_user=not user) for job in jobs]
        terminal.show_table(list(rows[0]), [list(row.values()) for row in rows], folded=[1])
    else:
        terminal.say(_("There are no such jobs. Start one with `berth submit`."))
    if next(found, None):
        terminal.say(_("There are more. List all with --limit 0."))


def show(id: parameters.JobId, alone: parameters.Alone = False, as_json: parameters.AsJson = False) -> None:
    client = Client()
    job = client.job(id).alone() if alone else client.job(id)
    if as_json:
        return terminal.show_json(job.raw)
    whole_array = job.leads_array and not alone
    attempt, body = job.attempts[-1] if job.attempts and not whole_array else None, job.raw
    events = [] if whole_array else job.events
    indices = body["arrayIndices"] if whole_array else job.array_index
    facts: dict[str, terminal.Cell | None] = {
        _("Job"): f"{job.id}  {job.name}",
        _("State"): messages.state(job),
        _("Why"): "\n".join(reason.message for reason in job.reasons),
        _("Start"): "\n".join(messages.expectation(job)) if job.state == "queued" and not whole_array else None,
        _("Exit code"): None if job.exit_code is None else str(job.exit_code),
        _("Array"): f"{job.array.id}[{indices}]  {messages.array_states(job)}" if job.array else None,
        _("Owner"): f"{job.user}, {job.project}",
        _("Size"): messages.size(job.nodes, job.devices_per_node, job.device_type),
        _("Share of each card"): ", ".join(f"{part} {amount}" for part, amount in (body["share"] or {}).items()),
        _("CPU per node"): body["cpu"],
        _("Memory per node"): body["memory"],
        _("Time limit"): messages.span(job.time_limit_seconds, parts=4) if job.time_limit_seconds else None,
        _("Run time"): None if whole_array else messages.run_time(job),
        _("Nodes"): ", ".join(worker.node for worker in attempt.workers if worker.node) if attempt else None,
        _("Output folder"): attempt.output_folder if attempt else None,
        _("Image"): job.image,
        _("Command"): job.command.strip(),
        _("Timeline"): "\n".join(f"{messages.moment(event.at)}  {event.message}" for event in events),
        _("Page"): f"{client.url}/jobs?array={job.id}" if whole_array else f"{client.url}/jobs/{job.id}",
        _("First job"): f"berth show {job.id} --alone" if whole_array else None,
    }
    return terminal.show_table(["", ""], [((name, "bold"), fact) for name, fact in facts.items() if fact], folded=[1])


def _row(job: Job, *, folded: bool, with_user: bool) -> dict[str, terminal.Cell]:
    name = " ".join(job.name.split())
    name = name if len(name) <= _MAX_NAME_LENGTH else f"{name[: _MAX_NAME_LENGTH - 1]}…"
    whole_array = job.array if folded and job.leads_array else None
    if job.array:
        name += f" [{job.raw['arrayIndices'] if whole_array else job.array_index}]"
    return {
        _("ID"): str(job.id),
        _("NAME"): name,
        **({_("USER"): job.user} if with_user else {}),
        _("STATE"): messages.array_states(job) if whole_array else messages.state(job),
        _("SIZE"): messages.size(job.nodes, job.devices_per_node, job.device_type),
        _("SUBMITTED"): messages.moment(job.created_at),
        _("RUN TIME"): "" if whole_array else messages.run_time(job),
    }


def cancel(ids: JobIds, alone: Alone = False, as_json: AsJson = False) -> None:
    _apply_to_each(Job.cancel, ids, alone, as_json)


def hold(ids: JobIds, alone: Alone = False, as_json: AsJson = False) -> None:
    _apply_to_each(Job.hold, ids, alone, as_json)


def release(ids: JobIds, alone: Alone = False, as_json: AsJson = False) -> None:
    _apply_to_each(Job.release, ids, alone, as_json)


def _apply_to_each(action: Callable[..., Job], ids: list[int], alone: bool, as_json: bool) -> None:
    """Reports a job that cannot be changed, and goes on to the next."""
    client, changed, exit_code = Client(), [], 0
    for id in ids:
        try:
            changed.append(job := action(client.job(id), alone=alone))
        except (Conflict, Forbidden, NotFound) as error:
            error.message = _("Job %(id)s: %(message)s") % {"id": id, "message": error.message}
            exit_code = report(error)
            continue
        if not as_json:
            terminal.show(messages.summary(job, alone=alone))
        if action is Job.hold and not (job.state == "queued" or job.finished):
            terminal.warn(_("It is in the cluster already and goes on. The hold only keeps it from being tried again."))
    if as_json:
        terminal.show_json([job.raw for job in changed])
    raise typer.Exit(exit_code)
