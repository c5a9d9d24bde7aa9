"""The ASGI application with streams of each kind. test_slow_clients.py has it behind the real server."""

import asyncio
import tempfile
import threading

import pytest
from django.http import HttpResponse, StreamingHttpResponse
from django.utils import translation

from berth.server.handler import Handler
from core.spooling import BLOCK_BYTES


def parts_sent(view, *, leave_after=None):
    handler, parts = Handler(), []
    handler.get_response = view

    async def send(message):
        if len(parts) == leave_after:
            raise ConnectionResetError
        if message.get("body"):
            parts.append(message["body"])

    asyncio.run(handler({"type": "http", "method": "GET", "path": "/", "headers": []}, None, send))
    return parts


def test_a_generator_keeps_the_language_of_its_request_on_other_threads():
    def view(request):
        translation.activate("zh-hans")
        return StreamingHttpResponse(translation.get_language().ljust(BLOCK_BYTES) for _ in range(3))

    assert [part.strip() for part in parts_sent(view)] == [b"zh-hans"] * 3


def test_a_generator_is_read_no_further_than_the_client_and_is_closed():
    made, closed = [], threading.Event()

    def endless():
        try:
            while True:
                made.append(1)
                yield bytes(BLOCK_BYTES)
        finally:
            closed.set()

    generator = endless()  # A reference is kept, so that the garbage collector is not what closes it.
    with pytest.raises(ConnectionResetError):
        parts_sent(lambda request: StreamingHttpResponse(generator), leave_after=2)
    assert closed.wait(30)
    assert len(made) == 3


def test_each_part_of_an_asynchronous_stream_is_sent_as_it_comes():
    async def lines():
        yield b"one"
        yield b"two"

    assert parts_sent(lambda request: StreamingHttpResponse(lines())) == [b"one", b"two"]


def test_a_large_reply_is_sent_even_if_no_temporary_file_can_be_made(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    content = bytes(range(256)) * 1000
    assert b"".join(parts_sent(lambda request: HttpResponse(content))) == content


@pytest.mark.parametrize("value", [b"a/b; x*=nope'en'%41", b"a/b; x*=1; x*0=2", b"a/b; charset*=utf-8''%00"])
def test_a_malformed_content_type_is_a_bad_request(value):
    sent = []

    async def send(message):
        sent.append(message)

    scope = {"type": "http", "method": "GET", "path": "/healthz", "headers": [(b"content-type", value)]}
    asyncio.run(Handler()(scope, None, send))
    assert sent[0]["status"] == 400
