"""Builds the body of a request that makes a job, and uploads the code that it names."""

import logging
import os
import re
import shlex
import uuid
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from berth_client.records import UploadedCode, api_name

if TYPE_CHECKING:
    from berth_client.transport import Transport

_CODE_SOURCES = (("code",), ("codeSnapshot",), ("gitRepository", "gitRevision", "gitSecret"))


def job_body(base: Mapping[str, Any] | None, fields: Mapping[str, Any], sweep: Any = None) -> dict[str, Any]:
    """Lays `fields` over `base`, and spells the result as the API does. `sweep` is that of a job to copy."""
    body = {api_name(name): value for name, value in (base or {}).items()}
    if "nodes" in fields:
        body.pop("kind", None)  # The server derives the kind from the new size.
    given = {api_name(name): value for name, value in fields.items()}
    if any(given.get(source[0]) for source in _CODE_SOURCES):  # A source of code replaces those of another kind.
        replaced = [name for source in _CODE_SOURCES if not given.get(source[0]) for name in source]
        body = {name: value for name, value in body.items() if name not in replaced}
    body |= given
    if isinstance(body.get("command"), list | tuple):
        body["command"] = shell_text(body["command"], body.get("sweep", sweep))
    if body.get("batch"):
        body["batch"] = {api_name(name): value for name, value in body["batch"].items()}
    return body


def post_job(
    transport: "Transport",
    route: str,
    query: Mapping[str, Any],
    body: Mapping[str, Any],
    *,
    idempotency_key: str | None,
    project: str = "",
) -> Any:
    """Uploads the body's `code` first. `project` gets the snapshot if the body names none."""
    sent = without_code(body)
    if path := body.get("code"):
        sent["codeSnapshot"] = upload_code(transport, path, body.get("project", project)).snapshot.id
    headers = {"Idempotency-Key": idempotency_key or str(uuid.uuid4())}
    return transport.send("POST", route, query, json=sent, headers=headers)


def upload_code(transport: "Transport", path: str | os.PathLike[str], project: str) -> UploadedCode:
    from berth_client.uploading import CodeUpload  # Importing it would slow down `berth --help`.

    uploaded = CodeUpload(transport, path).send(project)
    for each in uploaded.left_out:
        level = logging.WARNING if each.reason == "credential" else logging.INFO
        logging.getLogger("berth_client").log(level, "Left out of %s (%s): %s", path, each.reason, each.paths[:20])
    return uploaded


def without_code(body: Mapping[str, Any]) -> dict[str, Any]:
    """`code` is a path on this machine, and so is no field of the API."""
    return {name: value for name, value in body.items() if name != "code"}


def shell_text(words: Sequence[str], sweep: Any = None) -> str:
    """Quotes the words. Only a variable of the sweep is expanded: {NAME} anywhere, or $NAME as an option's value."""
    grids = [sweep] if isinstance(sweep, Mapping) else sweep or ()
    if names := "|".join({re.escape(name) for grid in grids for name in grid}):
        placeholder = re.compile(rf"(?<!\$)\{{({names})\}}|(?:^|(?<==))\$\{{?({names})\}}?\Z")
        text = " ".join(_with_variables(word, placeholder) for word in words)
    else:
        text = shlex.join(words)
    # The server converts Windows line ends, unless quotes separate the two characters.
    return text.replace("\r\n", "\r''\n")


def _with_variables(word: str, placeholder: re.Pattern[str]) -> str:
    if not (found := placeholder.search(word)):
        return shlex.quote(word)
    before, after = word[: found.start()], word[found.end() :]
    return f'{before and shlex.quote(before)}"${found[1] or found[2]}"{after and _with_variables(after, placeholder)}'
