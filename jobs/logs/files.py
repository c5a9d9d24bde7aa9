"""The files behind kept logs, in the storage named `logs`."""

import os
import secrets
from contextlib import suppress
from pathlib import Path

from django.core.files.base import ContentFile
from django.core.files.storage import FileSystemStorage, storages

from jobs.models import Log


def file_write(log: Log, start: int, content: bytes) -> str:
    """The name is new each time, so two writers never share a file, and one that was half written is never read."""
    storage = storages["logs"]
    name = storage.save(f"{_folder(log)}/{start:013}-{secrets.token_hex(4)}.log", ContentFile(content))
    if isinstance(storage, FileSystemStorage):  # The database is about to drop its copy.
        path = Path(storage.path(name))
        _sync(path)
        _sync(path.parent)
    return name


def file_read(name: str) -> bytes:
    with storages["logs"].open(name) as file:
        return bytes(file.read())


def file_delete(name: str) -> None:
    storages["logs"].delete(name)


def folder_delete(log: Log) -> None:
    """By listing, which also finds a file whose writer was killed before it could record it."""
    storage, folder = storages["logs"], _folder(log)
    with suppress(FileNotFoundError):
        for name in storage.listdir(folder)[1]:
            storage.delete(f"{folder}/{name}")
    if isinstance(storage, FileSystemStorage):
        with suppress(OSError):  # The job's folder goes with the last of its logs.
            storage.delete(folder)
            storage.delete(str(log.attempt.job_id))


def _folder(log: Log) -> str:
    return f"{log.attempt.job_id}/attempt-{log.attempt.number}-worker-{log.worker}"


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
