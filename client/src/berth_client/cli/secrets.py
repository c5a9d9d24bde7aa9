import sys
from typing import Annotated

import typer

from berth_client.cli import messages, terminal
from berth_client.cli.failures import usage
from berth_client.cli.parameters import AsJson
from berth_client.client import Client
from berth_client.errors import Invalid, NotFound
from berth_client.language import gettext as _

_MOST_BYTES_READ = 2**17  # More than the server takes, so that it still says what its limit is.

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
Name = Annotated[str, typer.Argument(metavar="NAME", help=_("As a job's variable is named, such as HF_TOKEN."))]


@app.command(
    "set", help=_("Save a secret, typed at a prompt or piped in."), context_settings={"allow_extra_args": True}
)
def set_secret(context: typer.Context, name: Name) -> None:
    if "=" in name or context.args:
        raise usage(_("Others can read a command line. Give only the name, and type the value or pipe it in."))
    client = Client()
    value = typer.prompt(_("Value"), hide_input=True, err=True) if sys.stdin.isatty() else _piped(name)
    try:
        client.set_secret(name, value)
    except Invalid as error:  # Its field `name` would be reported as the option --name, which this command lacks.
        told = " ".join(each["message"] for each in error.problem.get("errors", ()))
        raise Invalid(error.code, told or error.message) from None
    terminal.say(_("Saved. Give it to a job with --secret %(name)s.") % {"name": name})


@app.command(help=_("List the names of your secrets."))
def ls(as_json: AsJson = False) -> None:
    secrets = Client().secrets()
    if as_json:
        terminal.show_json([secret.raw for secret in secrets])
    elif secrets:
        terminal.show_table(
            [_("NAME"), _("CHANGED")], [(each.name, messages.moment(each.updated_at)) for each in secrets]
        )
    else:
        terminal.say(_("You have no secrets. Save one with `berth secret set NAME`."))


@app.command(help=_("Delete a secret. Queued jobs that name it wait until it is back."))
def rm(name: Name) -> None:
    try:
        Client().delete_secret(name)
    except NotFound:
        message = _("You have no secret named %(name)s. `berth secret ls` lists yours.")
        raise NotFound("not_found", message % {"name": name}) from None
    terminal.say(_("The secret %(name)s is deleted.") % {"name": name})


def _piped(name: str) -> str:
    try:
        text = sys.stdin.buffer.read(_MOST_BYTES_READ).decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise usage(_("The value is not UTF-8 text. Save the file as UTF-8.")) from None
    if not (line := text.rstrip("\n")):
        raise usage(_("Pipe the value in: berth secret set %(name)s < file") % {"name": name})
    return text if "\n" in line else line  # A token has no line end, and ssh refuses a key without its last one.
