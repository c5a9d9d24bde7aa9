"""Keeps the store in a file, so that a restarted demo carries on."""

import logging
import threading
from pathlib import Path

import msgspec

from sandbox.apiserver.store import Store
from sandbox.files import write_private

logger = logging.getLogger(__name__)

SAVE_EVERY_SECONDS = 1.0


class StateFile:
    """While entered, saves changes about once a second, and once more on leaving."""

    def __init__(self, path: Path, store: Store) -> None:
        self._path = path
        self._store = store
        self._saved_revision = 0
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._keep_saving, name="sandbox-state", daemon=True)

    def restore(self) -> bool:
        if not self._path.exists():
            return False
        try:
            self._store.restore(msgspec.json.decode(self._path.read_bytes()))
        except (msgspec.DecodeError, KeyError, TypeError) as error:
            raise ValueError(f"{self._path} is not a saved sandbox; delete it to start afresh") from error
        self._saved_revision = self._store.revision
        return True

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join()
        self._save()

    def _keep_saving(self) -> None:
        while not self._stopping.wait(SAVE_EVERY_SECONDS):
            self._save()

    def _save(self) -> None:
        if self._store.revision == self._saved_revision:
            return
        snapshot = self._store.snapshot()
        try:
            write_private(self._path, msgspec.json.encode(snapshot))
        except OSError as error:
            logger.warning("The sandbox could not save its state: %s", error)
        else:
            self._saved_revision = snapshot["revision"]
