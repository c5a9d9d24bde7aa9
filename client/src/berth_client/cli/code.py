"""`--code` for the commands that make a job, and `berth snapshot`."""

import re
from collections.abc import Iterable
from itertools import islice
from os.path import isdir, isfile
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

import typer

from berth_client.bodies import without_code
from berth_client.cli import messages, parameters, terminal
from berth_client.cli.failures import usage
from berth_client.client import Client
from berth_client.errors import NotFound
from berth_client.language import gettext as _
from berth_client.records import LeftOut, Snapshot, SnapshotStorage
from berth_client.sizes import format_size

_NAMED = 5
_MAX_WORDS = 2000
_LEFT_OUT = {
    "credential": _("Left out, since they look like credentials: %(paths)s"),
    "environment": _("Left out, since they are virtual environments: %(paths)s"),
    "ignored": _("Left out by .gitignore or .berthignore: %(paths)s"),
    "metadata": _("Left out, since they are version control data or caches: %(paths)s"),
    "special": _("Left out, since they are sockets, pipes or devices: %(paths)s"),
}


def upload_code(client: Client, body: dict[str, Any], project: str) -> dict[str, Any]:
    """Returns the body with a snapshot in place of its `code`, if it has one."""
    if not (path := body.get("code")):
        return body
    upload = client.prepare_code(path, terminal.say_why_it_waits)
    with terminal.progress_bar(_("Uploading")) as show_progress:
        uploaded = upload.send(project, show_progress)
    snapshot = uploaded.snapshot
    values = {"id": snapshot.id, "count": snapshot.file_count, "size": format_size(snapshot.size)}
    message = _("Snapshot %(id)s of %(path)s. Files: %(count)s, %(size)s. Sent: %(sent)s.")
    values |= {"path": _on_one_line(str(Path(path).resolve())), "sent": format_size(uploaded.sent)}
    terminal.say(message % values, *_describe_left_out(uploaded.left_out))
    return without_code(body) | {"codeSnapshot": snapshot.id}


def preview_code(client: Client, body: dict[str, Any], *, as_json: bool) -> dict[str, Any]:
    """Lists what would be uploaded. With `as_json` it prints nothing, and returns what to add to the output."""
    if not (path := body.get("code")):
        return {}
    upload = client.prepare_code(path)
    to_send = upload.count_missing_bytes()
    if upload.folder is None:  # Only the server unpacks an archive.
        if not as_json:
            terminal.show(_("The archive %(path)s has %(size)s.") % {"path": path, "size": format_size(to_send)})
        return {"code": {"toSend": to_send}}
    files, size, left_out = upload.folder.files, upload.folder.size, upload.left_out
    if not as_json:
        values = {"count": len(files), "size": format_size(size), "sent": format_size(to_send)}
        terminal.show("\n".join(f"{format_size(each.size):>10}  {_on_one_line(each.path)}" for each in files))
        terminal.show(_("Files: %(count)s, %(size)s. To send: %(sent)s.") % values)
        terminal.show(*_describe_left_out(left_out, most=None))
    listed = [{"path": each.path, "size": each.size} for each in files]
    return {"code": {"files": listed, "size": size, "toSend": to_send, "leftOut": [each.raw for each in left_out]}}


def check_code_source(body: dict[str, Any]) -> None:
    """Refuses two sources of code. With none, it warns if the job seems to expect the current folder."""
    if body.get("code") and (body.get("gitRepository") or body.get("codeSnapshot")):
        raise usage(_("Give either a folder with --code or a repository with --git."))
    folder, arguments = body.get("workingDirectory") or "", (body.get("batch") or {}).get("arguments", ())
    texts = [*(body.get(field) or "" for field in ("requirements", "setup", "command")), *arguments]
    text = re.sub(r"(?m)(^|\s)#.*|>>?\s*\S+", " ", "\n".join(texts))  # Comments and output files do not count.
    if body.get("batch") and (path := _find_path_of_this_folder(f"{folder}\n{text}")):
        message = _(
            "The script names this folder as %(path)s, where the job has it only if a volume is mounted there. "
            "Otherwise use relative paths, and: --code ."
        )
        terminal.warn(message % {"path": path})
    if any(map(body.get, ("code", "codeSnapshot", "gitRepository"))) or folder.startswith("/"):
        return
    if folder:
        message = _(
            "The working directory %(path)s is in the image, not on this machine. To send this folder, add: --code ."
        )
        terminal.warn(message % {"path": folder})
    elif name := _find_local_file(text):
        message = _("%(file)s is in this folder, but the job does not get it. To send this folder, add: --code .")
        terminal.warn(message % {"file": name})


def _find_path_of_this_folder(text: str) -> str | None:
    here = Path.cwd()
    spellings = [str(here)] if here != here.parent else []
    if here.parent.is_relative_to(Path.home()):
        spellings += [f"{home}/{here.relative_to(Path.home()).as_posix()}" for home in ("~", "$HOME", "${HOME}")]
    return next((each for each in spellings if re.search(rf"(?<![\w/.]){re.escape(each)}(?![\w.-])", text)), None)


def _find_local_file(text: str) -> str | None:
    """Returns the first file of the current folder that the shell text names, as a path or as a Python module."""
    text = re.sub(r"\$\{?(SLURM_SUBMIT_DIR|PBS_O_WORKDIR|PWD)\}?\"?/", " ", text)
    modules = [name.replace(".", "/") for name in re.findall(r"\s-m\s+([\w.]+)", text)]
    words = [
        *re.findall(r"""[^\s'"=;&|<()`]+""", text),
        *(f"{m}{end}" for m in modules for end in (".py", "/__main__.py")),
    ]
    entered = re.findall(r"""\bcd\s+["']?(\.?/?\w[\w./-]*)""", text)
    inside = (word for word in words[:_MAX_WORDS] if not word.startswith("/") and ".." not in PurePosixPath(word).parts)
    return next((word for word in inside if (isdir if word in entered else isfile)(word)), None)


def _describe_left_out(left_out: Iterable[LeftOut], most: int | None = _NAMED) -> list[str]:
    lines = []
    for each in left_out:
        named = each.paths if each.reason == "credential" else each.paths[:most]
        paths = ", ".join(map(_on_one_line, named))
        if each.count > len(named):
            paths = _("%(names)s and %(count)s more") % {"names": paths, "count": each.count - len(named)}
        lines.append(_LEFT_OUT[each.reason] % {"paths": paths})
    return lines


def _on_one_line(path: str) -> str:
    return re.sub("[\n\udc80-\udcff]", "\ufffd", path)


snapshot_app = typer.Typer(no_args_is_help=True, rich_markup_mode=None)


@snapshot_app.command(cls=parameters.Command, help=_("List your snapshots, and say how much storage they take."))
def ls(limit: parameters.Limit = 50, as_json: parameters.AsJson = False) -> None:
    client = Client()
    snapshots, storage = list(islice(client.snapshots(), limit or None)), client.snapshot_storage()
    if as_json:
        terminal.show_json({"storage": storage.raw, "snapshots": [each.raw for each in snapshots]})
        return
    if snapshots:
        headings = [_("ID"), _("FOLDER"), _("PROJECT"), _("FILES"), _("SIZE"), _("COMMIT"), _("CREATED")]
        terminal.show_table(headings, map(_row, snapshots), folded=[1])
    _say_storage(storage)


@snapshot_app.command(help=_("Delete snapshots. Their jobs can then not be cloned or resumed with that code."))
def rm(ids: Annotated[list[int], typer.Argument(metavar="ID...", min=1, help=_("Snapshots' ids."))]) -> None:
    client = Client()
    for id in ids:
        try:
            client.delete_snapshot(id)
        except NotFound:
            message = _("There is no snapshot %(id)s. `berth snapshot ls` lists yours.")
            raise NotFound("not_found", message % {"id": id}) from None
        terminal.say(_("Snapshot %(id)s is deleted.") % {"id": id})
    _say_storage(client.snapshot_storage())


@snapshot_app.command(help=_("Delete all your snapshots that no unfinished job needs."))
def prune(yes: Annotated[bool, typer.Option("--yes", "-y", help=_("Do not ask."))] = False) -> None:
    client = Client()
    if not yes:
        typer.confirm(_("Your ended jobs will lose their code. Go on?"), abort=True, err=True)
    terminal.say(_("Snapshots deleted: %(count)s.") % {"count": client.prune_snapshots()})
    _say_storage(client.snapshot_storage())


def _row(snapshot: Snapshot) -> list[str]:
    amounts = [str(snapshot.file_count), format_size(snapshot.size)]
    commit = snapshot.git_commit[:10] + "-dirty" * snapshot.git_dirty
    return [str(snapshot.id), snapshot.name, snapshot.project, *amounts, commit, messages.moment(snapshot.created_at)]


def _say_storage(storage: SnapshotStorage) -> None:
    values = {"used": format_size(storage.used), "limit": format_size(storage.limit)}
    terminal.say(_("Your snapshots take %(used)s of %(limit)s.") % values)
