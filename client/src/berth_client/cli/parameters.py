"""Options that several commands have, with what the shell offers for them."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

from berth_client.cli.messages import SECONDS_IN
from berth_client.client import Client
from berth_client.errors import BerthError
from berth_client.language import gettext as _


class Command(TyperCommand):
    """Refuses an option that takes one value and is given twice. typer would keep the last without a word."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = Counter([] if ctx.resilient_parsing else self.make_parser(ctx).parse_args(list(args))[2])
        for option, times in given.items():
            if times > 1 and isinstance(option, TyperOption) and not (option.multiple or option.is_flag):
                ctx.fail(_("%(option)s takes one value. Give it once.") % {"option": option.opts[0]})
        return super().parse_args(ctx, args)


def _completion(fetch: Callable[[Client], Iterable[str]]) -> Callable[[str], list[str]]:
    def complete(incomplete: str) -> list[str]:
        try:
            with Client(timeout=2, retries=0) as client:
                return [each for each in dict.fromkeys(fetch(client)) if each.startswith(incomplete)]
        except BerthError:
            return []

    return complete


def parse_seconds(text: str) -> int:
    """A bare number is refused: it is minutes in Slurm and seconds in PBS."""
    if clock := re.fullmatch(r"([0-9]{1,9}):([0-5][0-9]):([0-5][0-9])", text):
        text = "{}h{}m{}s".format(*clock.groups())
    amount = r"([0-9]{1,9}(?:\.[0-9]{1,9})?)([dhms])"
    if not re.fullmatch(f"(?:{amount})+", text := text.lower()):
        raise typer.BadParameter(_("Write a time such as 90m, 12h, 2d or 1:30:00."))
    return round(sum(float(count) * SECONDS_IN[unit] for count, unit in re.findall(amount, text)))


_job_ids = _completion(lambda client: (str(job.id) for job in islice(client.jobs(user=client.me().username), 50)))
_projects = _completion(lambda client: (each.name for each in client.me().projects))
_types = _completion(lambda client: (each.device_type for each in client.quotas()))

JobId = Annotated[int, typer.Argument(metavar="ID", min=1, autocompletion=_job_ids, help=_("A job's id."))]
JobIds = Annotated[list[int], typer.Argument(metavar="ID...", min=1, autocompletion=_job_ids, help=_("Jobs' ids."))]
Project = Annotated[
    str | None, typer.Option("--project", "-p", metavar="NAME", autocompletion=_projects, help=_("The project."))
]
DeviceType = Annotated[
    str | None, typer.Option("--type", "-t", metavar="NAME", autocompletion=_types, help=_("The device type."))
]
AsJson = Annotated[bool, typer.Option("--json", help=_("Print JSON, for scripts."))]
Alone = Annotated[bool, typer.Option("--alone", help=_("Of an array, only its first job and not all."))]
