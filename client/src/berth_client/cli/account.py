import os
import sys
from typing import Annotated
from urllib.parse import urlsplit

import typer

from berth_client.cli import terminal
from berth_client.cli.failures import usage
from berth_client.client import Client
from berth_client.credentials import Credentials, credentials_file, keep_credentials, server_address
from berth_client.language import gettext as _


def login(
    url: Annotated[str | None, typer.Argument(metavar="[URL]", help=_("Berth's address, as in your browser."))] = None,
) -> None:
    """There is no --token option, as others can read a command line. In a script, pipe it in."""
    url = url or os.environ.get("BERTH_URL")
    if not (url or sys.stdin.isatty()):
        raise usage(_("Give the address: berth login https://berth.example.com"))
    url = server_address(url or typer.prompt(_("Berth's address"), err=True))
    parts = urlsplit(url)
    if parts.scheme == "http" and parts.hostname not in ("127.0.0.1", "localhost", "::1"):
        terminal.warn(_("This address is not https, so others on the network can read the token."))
    if sys.stdin.isatty():
        terminal.say(_("Create a token at %(url)s/tokens and paste it here. It is not shown.") % {"url": url})
        token = typer.prompt(_("Token"), hide_input=True, err=True).strip()
    elif not (token := sys.stdin.readline().strip()):
        raise usage(_("Pipe the token in: berth login URL < token-file"))
    me = Client(url, token).me()
    keep_credentials(Credentials(url, token))
    told = {"url": url, "user": me.username, "file": credentials_file()}
    terminal.say(_("Signed in to %(url)s as %(user)s. The token is kept in %(file)s.") % told)
    if os.environ.get("BERTH_TOKEN"):
        terminal.warn(_("BERTH_TOKEN is set, and is used instead until you unset it."))


def logout() -> None:
    credentials_file().unlink(missing_ok=True)
    terminal.say(_("No token is kept here now. It stays valid until you revoke it on Berth's API tokens page."))
