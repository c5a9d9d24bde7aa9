"""`berth ls`, `show`, `cancel`, `hold`, `release`, `limit` and `extend`."""

import shlex
import sys
from datetime import timedelta
from itertools import islice
from typing import Annotated, cast

import typer

from berth_client.cli import messages, parameters, terminal
from berth_client.cli.capacity import resolve_type
from berth_client.cli.failures import report
from berth_client.cli.parameters import Alone, AsJson
from berth_client.client import Client
from berth_client.errors import Conflict
from berth_client.jobs import Job
from berth_client.language import gettext as _
from berth_client.records import State
from berth_client.sizes import format_size

_Time = Annotated[
    int, typer.Argument(metavar="TIME", parser=parameters.parse_duration, help=_("Such as 90m, 12h or 2d."))
]


def ls(
    everyone: Annotated[bool, typer.Option("--all", "-a", help=_("Your teammates' jobs too."))] = False,
    project: parameters.Project = None,
    user: parameters.User = None,
    states: parameters.States = None,
    device_type: parameters.DeviceType = None,
    node: parameters.Node = None,
    search: parameters.Search = None,
    array: Annotated[int | None, typer.Option(metavar="ID", min=1, help=_("The jobs of this array."))] = None,
    limit: parameters.Limit = 20,
    as_json: parameters.AsJson = False,
) -> None:
    client, state = Client(), [cast(State, each.value) for each in states or ()]
    user = user or (None if everyone or array or node else client.me().username)
    folded = not (array or state or node or as_json)
    page_size = min(limit + 1, 500) if limit else 500
    found = client.jobs(
        project=project,
        user=user,
        state=state,
        search=search,
        device_type=resolve_type(client, device_type, project),
        node=node,
        array=array,
        fold_arrays=folded,
        page_size=page_size,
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
    seconds = attempt.time_limit_seconds if attempt and job.state != "queued" else job.time_limit_seconds
    cpu, memory = _describe_amounts(job)
    broken = None if whole_array else messages.broken_promise(job)
    facts: dict[str, terminal.Cell | None] = {
        _("Job"): f"{job.id}  {job.name}",
        _("State"): messages.state(job),
        _("Why"): "\n".join(reason.message for reason in job.reasons),
        _("Start"): "\n".join(messages.expectation(job)) if not whole_array else None,
        _("Promise"): (broken.message, "yellow") if broken else None,
        _("Waits for"): "\n".join(messages.awaited(job.waits_for)) if job.waits_for and not whole_array else None,
        _("Impact"): "\n".join(messages.impact(job.impact, job.id, job.array_index)) if job.impact else None,
        _("Note"): "\n".join(note.message for note in job.notes),
        _("Exit code"): None if job.exit_code is None else str(job.exit_code),
        _("Array"): f"{job.array.id}[{indices}]  {messages.array_states(job)}" if job.array else None,
        _("Sweep"): None if whole_array else _describe_values(job),
        _("Owner"): f"{job.user}, {job.project}",
        _("Size"): messages.size(job.nodes, job.devices_per_node, job.device_type),
        _("Share of each card"): ", ".join(f"{part} {amount}" for part, amount in (body["share"] or {}).items()),
        _("CPU per node"): cpu,
        _("Memory per node"): memory,
        _("Time limit"): messages.span(seconds, parts=4) if seconds else None,
        _("Total time"): messages.span(total, parts=4) if (total := body.get("totalTimeSeconds")) else None,
        _("Run time"): None if whole_array else messages.run_time(job),
        _("Nodes"): ", ".join(worker.node for worker in attempt.workers if worker.node) if attempt else None,
        _("Output folder"): attempt.output_folder if attempt else None,
        _("Results"): _describe_results(job),
        _("Image"): job.image,
        _("Code"): f"snapshot:{job.code_snapshot}" if job.code_snapshot else body.get("gitRepository"),
        _("Command"): job.command.strip(),
        _("Timeline"): "\n".join(f"{messages.moment(event.at)}  {event.message}" for event in events),
        _("Page"): f"{client.url}/jobs?array={job.id}" if whole_array else f"{client.url}/jobs/{job.id}",
        _("First job"): f"berth show {job.id} --alone" if whole_array else None,
    }
    return terminal.show_table(["", ""], [((name, "bold"), fact) for name, fact in facts.items() if fact], folded=[1])


def _describe_results(job: Job) -> str | None:
    if job.results and job.results.expired:
        return _("Expired")
    if not (job.results and job.results.files):
        return None
    facts = {"size": format_size(job.results.size), "id": job.id}
    return _("%(size)s. To fetch them: berth cp %(id)s: results") % facts


def _describe_amounts(job: Job) -> tuple[str | None, str | None]:
    """Returns the CPU and memory of the job's latest attempt, or else what it was told at submission."""
    if job.attempts and job.raw["state"] != "queued":
        return job.attempts[-1].cpu, job.attempts[-1].memory
    if (told := job.forecast) and told.cpu:
        return messages.amount(told.cpu, told.least_cpu), messages.amount(told.memory, told.least_memory)
    return job.raw["cpu"], job.raw["memory"]


def _describe_values(job: Job) -> str:
    return " ".join(f"{name}={shlex.quote(value)}" for name, value in job.sweep_values.items())


def _row(job: Job, *, folded: bool, with_user: bool) -> dict[str, terminal.Cell]:
    name = messages.short_name(job.name)
    whole_array = job.array if folded and job.leads_array else None
    if job.array:
        name += f" [{job.raw['arrayIndices'] if whole_array else job.array_index}]"
    if job.sweep_values and not whole_array:
        name += f" {_describe_values(job)}"
    return {
        _("ID"): str(job.id),
        _("NAME"): name,
        **({_("USER"): job.user} if with_user else {}),
        _("STATE"): messages.array_states(job) if whole_array else messages.state(job),
        _("SIZE"): messages.size(job.nodes, job.devices_per_node, job.device_type),
        _("SUBMITTED"): messages.moment(job.created_at),
        _("RUN TIME"): "" if whole_array else messages.run_time(job),
    }


def limit(id: parameters.JobId, time: _Time, alone: Alone = False, as_json: AsJson = False) -> None:
    job = Client().job(id)
    try:
        job.set_time_limit(time, alone=alone, may_stop=not sys.stdin.isatty())
    except Conflict as error:
        # Someone at a terminal may have meant the time from now, and is asked first.
        question = _("%(cause)s Set it anyway?") % {"cause": error}
        if error.code != "time_limit_passed" or not typer.confirm(question, err=True):
            raise
        job.set_time_limit(time, alone=alone)
    _show_limit(job, _("Array %(id)s: each job has a time limit of %(time)s."), time, alone=alone, as_json=as_json)


def extend(id: parameters.JobId, time: _Time, alone: Alone = False, as_json: AsJson = False) -> None:
    try:
        job = Client().job(id).extend(time, alone=alone)
    except Conflict as error:
        exit_code = report(error)
        if available := error.problem.get("details", {}).get("availableSeconds"):
            terminal.say(f"berth extend {id} {messages.span(available, parts=4)}{' --alone' * alone}")
        raise typer.Exit(exit_code) from None
    _show_limit(job, _("Array %(id)s: each job's time limit is %(time)s longer."), time, alone=alone, as_json=as_json)


def _show_limit(job: Job, of_array: str, time: int, *, alone: bool, as_json: bool) -> None:
    if as_json:
        return terminal.show_json(job.raw)
    if job.leads_array and not alone:
        return terminal.show(of_array % {"id": job.id, "time": messages.span(time, parts=4)})
    attempt = job.attempts[-1] if job.state in ("scheduling", "starting", "running") else None
    seconds = (attempt or job).time_limit_seconds or time
    facts = {"id": job.id, "limit": messages.span(seconds, parts=4)}
    if attempt and attempt.started_at:
        facts["time"] = messages.moment(attempt.started_at + timedelta(seconds=seconds))
        return terminal.show(_("Job %(id)s: a time limit of %(limit)s, which it reaches at %(time)s.") % facts)
    return terminal.show(_("Job %(id)s: a time limit of %(limit)s.") % facts)
