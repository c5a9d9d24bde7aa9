from collections.abc import Callable

import typer

from berth_client.cli import messages, terminal
from berth_client.cli.failures import report
from berth_client.cli.parameters import Alone, AsJson, JobIds
from berth_client.client import Client
from berth_client.errors import Conflict, Forbidden, NotFound
from berth_client.jobs import Job
from berth_client.language import gettext as _


def cancel(ids: JobIds, alone: Alone = False, as_json: AsJson = False) -> None:
    _to_each(Job.cancel, ids, alone, as_json)


def hold(ids: JobIds, alone: Alone = False, as_json: AsJson = False) -> None:
    _to_each(Job.hold, ids, alone, as_json)


def release(ids: JobIds, alone: Alone = False, as_json: AsJson = False) -> None:
    _to_each(Job.release, ids, alone, as_json)


def _to_each(action: Callable[..., Job], ids: list[int], alone: bool, as_json: bool) -> None:
    """Goes on after a job that cannot be changed."""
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
