"""Keeps large contents on disk while a client reads them, so that a slow client holds little memory."""

from collections.abc import Iterator
from tempfile import TemporaryFile

BLOCK_BYTES = 64 * 1024


def in_blocks(content: bytes) -> Iterator[bytes]:
    """Only one block is in memory at a time, provided that the caller keeps no reference to `content`."""
    if len(content) <= BLOCK_BYTES:
        yield content
        return
    with TemporaryFile() as file:
        file.write(content)
        del content
        file.seek(0)
        while block := file.read(BLOCK_BYTES):
            yield block
