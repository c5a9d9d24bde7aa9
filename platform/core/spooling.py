"""Moves large response bodies to disk while a client reads them, so that a slow client holds little memory."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from io import BytesIO
from tempfile import TemporaryFile
from typing import IO

BLOCK_BYTES = 64 * 1024


def in_blocks(content: bytes) -> Iterator[bytes]:
    """Yields the content with only one block in memory, provided that the caller drops its own reference."""
    if len(content) <= BLOCK_BYTES:
        yield content
        return
    with _spool(content) as file:
        del content
        while block := file.read(BLOCK_BYTES):
            yield block


def _spool(content: bytes) -> IO[bytes]:
    """Returns a temporary file with the content. If the disk is full, it stays in memory so that large pages work."""
    with suppress(OSError), ExitStack() as on_failure:
        file = on_failure.enter_context(TemporaryFile())
        file.write(content)
        file.seek(0)
        on_failure.pop_all()
        return file
    return BytesIO(content)
