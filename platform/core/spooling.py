"""Keeps large contents on disk while a client reads them, so that a slow client holds little memory."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from io import BytesIO
from tempfile import TemporaryFile
from typing import IO

BLOCK_BYTES = 64 * 1024


def in_blocks(content: bytes) -> Iterator[bytes]:
    """Only one block is in memory at a time, provided that the caller keeps no reference to `content`."""
    if len(content) <= BLOCK_BYTES:
        yield content
        return
    with _file_with(content) as file:
        del content
        while block := file.read(BLOCK_BYTES):
            yield block


def _file_with(content: bytes) -> IO[bytes]:
    """If the disk is full, it stays in memory: large pages must go on working."""
    with suppress(OSError), ExitStack() as on_failure:
        file = on_failure.enter_context(TemporaryFile())
        file.write(content)
        file.seek(0)
        on_failure.pop_all()
        return file
    return BytesIO(content)
