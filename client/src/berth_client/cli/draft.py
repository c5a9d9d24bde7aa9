"""Puts a job together: the options win over the file, the file over the environment, and that over what is evident."""

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from berth_client.cli.failures import usage
from berth_client.cli.quota import fetch_quotas
from berth_client.client import Client
from berth_client.fields import job_body, shell_text
from berth_client.language import gettext as _

_LONGEST_NAME = 60


def draft(found: dict[str, Any], options: dict[str, Any], words: list[str] | None) -> dict[str, Any]:
    """`found` is from the file, and `words` is what follows `--`. Options that were not given are None."""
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


def complete(client: Client, body: dict[str, Any], *, file: Path | None, may_guess_type: bool) -> dict[str, Any]:
    defaults = {"project": os.environ.get("BERTH_PROJECT"), "image": os.environ.get("BERTH_IMAGE"), "devicesPerNode": 1}
    defaults["name"] = file.stem if file and str(file) != "-" else _name_from(body)
    body = {name: value for name, value in defaults.items() if value} | body
    if "project" in body and "deviceType" in body:
        return body
    quotas = fetch_quotas(client, body.get("project"), body.get("deviceType"))
    if "deviceType" not in body:
        # Of types that are open, a CPU-only one has no devices to give.
        quotas = [each for each in quotas if bool(each.limit) == bool(body["devicesPerNode"])] or quotas
        body["deviceType"] = _only("--type", (each.device_type for each in quotas), may_guess=may_guess_type)
    return {"project": _only("--project", (each.project for each in quotas)), **body}


def variables(assignments: list[str] | None) -> dict[str, str] | None:
    """A name alone takes its value from this shell."""
    found = {}
    for name, equals, value in (each.partition("=") for each in assignments or ()):
        if not equals and name not in os.environ:
            raise usage(_("--env %(name)s: This shell has no such variable. Write %(name)s=value.") % {"name": name})
        found[name] = value if equals else os.environ[name]
    return found or None


def dependencies(conditions: list[str] | None) -> list[dict[str, Any]] | None:
    found = [re.fullmatch(r"(?:(success|failure|any):)?([0-9]{1,18})", each) for each in conditions or ()]
    if not all(found):
        raise usage(_("--after: Write a job's id, or failure:ID or any:ID."))
    return [{"job": int(each[2]), "after": each[1] or "success"} for each in found if each] or None


def _only(option: str, names: Iterable[str], *, may_guess: bool = True) -> str:
    choices = list(dict.fromkeys(names))
    if len(choices) > 1 or not may_guess:
        raise usage(_("Give %(option)s with one of: %(names)s.") % {"option": option, "names": ", ".join(choices)})
    return choices[0]


def _name_from(body: dict[str, Any]) -> str:
    lines = (line.strip() for line in body.get("command", "").splitlines())
    return next((line[:_LONGEST_NAME] for line in lines if line and not line.startswith("#")), "job")
