"""Receives requests' bodies on the event loop, so that no thread waits for a slow upload."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import ExitStack, suppress
from io import BytesIO
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from django.conf import settings

from core.spooling import BLOCK_BYTES

Receive = Callable[[], Awaitable[Mapping[str, Any]]]

_DISCARD_SECONDS = 10


class Incomplete(Exception):
    """The client left, or was too slow."""


class BodyReader:
    def __init__(self) -> None:
        # The bodies that are still arriving, the oldest first: each one's deadline, and its size so far.
        self._arriving: dict[asyncio.Timeout, int] = {}
        self._total = 0

    async def read(self, scope: dict[str, Any], receive: Receive) -> tuple[IO[bytes], bool]:
        """Returns the body, and whether it was read. One that SizeLimitMiddleware is going to refuse is not."""
        headers = dict(scope["headers"])
        if b"transfer-encoding" in headers:
            if is_empty := await _ends_at_once(receive):
                scope["headers"].append((b"content-length", b"0"))
            return BytesIO(), is_empty
        length = int(headers.get(b"content-length", 0))
        if 0 < length <= settings.DATA_UPLOAD_MAX_MEMORY_SIZE:
            return await self._spool(receive), True
        return BytesIO(), not length

    async def _spool(self, receive: Receive) -> IO[bytes]:
        deadline = asyncio.timeout(settings.BERTH_BODY_SECONDS)
        with ExitStack() as on_failure:
            body = on_failure.enter_context(SpooledTemporaryFile(BLOCK_BYTES))
            self._arriving[deadline] = 0
            try:
                async with deadline:
                    more = True
                    while more:
                        part, more = await _next_part(receive)
                        self._count(deadline, body.write(part))
                        del part  # Or it would stay in memory for as long as the client stalls.
            except TimeoutError:
                raise Incomplete from None
            finally:
                self._total -= self._arriving.pop(deadline, 0)
            on_failure.pop_all()
        body.seek(0)
        return body

    def _count(self, deadline: asyncio.Timeout, size: int) -> None:
        """Anyone can send a body, so together they must not fill the disk. The oldest are given up to make room."""
        if deadline in self._arriving:
            self._arriving[deadline] += size
            self._total += size
        while self._total > settings.BERTH_ARRIVING_BYTES:
            oldest = next(iter(self._arriving))
            self._total -= self._arriving.pop(oldest)
            if not oldest.expired():
                oldest.reschedule(0)


async def discard_body(receive: Receive) -> None:
    """Closing a socket with unread data resets it, and a client that is still sending would lose the refusal."""
    with suppress(Incomplete, TimeoutError):
        async with asyncio.timeout(_DISCARD_SECONDS):
            while (await _next_part(receive))[1]:
                pass


async def _ends_at_once(receive: Receive) -> bool:
    part, more = await _next_part(receive)
    return not part and not more


async def _next_part(receive: Receive) -> tuple[bytes, bool]:
    message = await receive()
    if message["type"] == "http.disconnect":  # Gunicorn also says so of a client that is silent for its `timeout`.
        raise Incomplete
    return message.get("body", b""), message.get("more_body", False)
