"""Stands between Berth and the API server, and lets a fault answer in the server's place."""

import json
from functools import partial
from urllib.parse import quote, urlencode

import urllib3

from sandbox.loopback import HOST, LoopbackServer, Reply

_PASSED_ON = ("Authorization", "Accept", "Content-Type")


def refusal(status):
    body = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": status, "message": "the drill says no"}
    return Reply(status, json.dumps(body).encode(), "application/json")


class FaultProxy:
    """`fault` is None, or a function of the request and of a function that forwards it."""

    def __init__(self, upstream, authority):
        self.fault, self.port = None, 0
        self._upstream = urllib3.connection_from_url(upstream, ca_certs=str(authority), maxsize=16, retries=False)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._upstream.close()

    @property
    def url(self):
        return f"http://{HOST}:{self.port}"

    def start(self):
        self._server = LoopbackServer(self._answer, port=self.port)
        self.port = self._server.port
        self._server.start()

    def stop(self):
        self._server.stop()

    def _answer(self, request):
        forward, fault = partial(self._forward, request), self.fault
        return fault(request, forward) if fault else forward()

    def _forward(self, request):
        path = f"/{'/'.join(map(quote, request.parts))}?{urlencode(request.query)}"
        headers = {name: request.headers[name] for name in _PASSED_ON if name in request.headers}
        following = request.flag("follow") or request.flag("watch")
        options = {"timeout": None if following else 30, "preload_content": not following}
        try:
            reply = self._upstream.urlopen(request.method, path, request.body or None, headers, **options)
        except urllib3.exceptions.HTTPError:
            return refusal(502)
        body = _relay(reply) if following else reply.data
        return Reply(reply.status, body, reply.headers.get("Content-Type", "text/plain"))


def _relay(reply):
    try:
        yield from reply.stream()
    except urllib3.exceptions.HTTPError as error:
        raise ConnectionResetError from error  # Hangs up, so that a broken log does not look like a finished one.
    finally:
        reply.close()
        reply.release_conn()
