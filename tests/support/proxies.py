"""Provides three proxies on loopback: a gateway to an API server, a TLS front for Berth, and a fault injector."""

import base64
import json
import select
import socket
import socketserver
import threading
from contextlib import closing, suppress
from functools import partial
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, urlencode, urlsplit

import urllib3
import yaml

from sandbox.credentials import server_tls, write_certificate
from sandbox.loopback import HOST, LoopbackServer, Reply

HIDDEN_NAME = "api.behind-the-gateway.invalid"
# Gunicorn trusts any proxy at 127.0.0.1, and an Ingress is never there.
_SOURCE = ("127.0.0.2", 0)
_PASSED_ON = ("Authorization", "Accept", "Content-Type")


class _InBackground:
    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Gateway(_InBackground, socketserver.ThreadingTCPServer):
    """Leads to one API server, whatever name it is asked for. It speaks SOCKS5, or CONNECT with or without TLS.

    `asked` lists the name in each request that it let through.
    """

    daemon_threads = True

    def __init__(self, plane, scheme="http", credentials=""):
        super().__init__((HOST, 0), _Tunnel)
        self.plane, self.scheme, self.credentials, self.asked = plane, scheme, credentials, []

    def kubeconfig(self, path, sign_in=""):
        """Writes a kubeconfig whose server name only the gateway can resolve."""
        config = yaml.safe_load(self.plane.kubeconfig.read_text())
        proxy = f"{self.scheme}://{sign_in}{HOST}:{self.server_address[1]}"
        config["clusters"][0]["cluster"] |= {"server": f"https://{HIDDEN_NAME}", "tls-server-name": HOST}
        config["clusters"][0]["cluster"]["proxy-url"] = proxy
        path.write_text(yaml.safe_dump(config))
        return str(path)


class _Tunnel(socketserver.BaseRequestHandler):
    def handle(self):
        gateway, near = self.server, self.request
        if gateway.scheme == "https":
            near = server_tls(gateway.plane.certificate).wrap_socket(near, server_side=True)
        with near, suppress(OSError):
            if name := self._socks(near) if gateway.scheme == "socks5" else self._connect(near):
                gateway.asked.append(name)
                with socket.create_connection((HOST, urlsplit(gateway.plane.url).port)) as far:
                    _relay(near, far)

    def _connect(self, near):
        head = b""
        while not head.endswith(b"\r\n\r\n") and (more := near.recv(4096)):
            head += more
        if self.server.credentials and b"Basic " + base64.b64encode(self.server.credentials.encode()) not in head:
            near.sendall(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
            return None
        near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        return head.split()[1].decode().rpartition(":")[0]

    def _socks(self, near):
        near.recv(16)
        near.sendall(b"\5\0")
        request = near.recv(512)
        near.sendall(b"\5\0\0\1" + bytes(6))
        return request[5:-2].decode()


def _relay(near, far):
    while True:
        for source in select.select([near, far], [], [])[0]:
            if not (block := source.recv(2**16)):
                return
            (far if source is near else near).sendall(block)


class TlsProxy(_InBackground, ThreadingHTTPServer):
    """Terminates TLS in front of Berth, and adds the headers that nginx is set up to add."""

    def __init__(self, folder, upstream_port):
        super().__init__((HOST, 0), _Forward)
        self.upstream_port, self.url = upstream_port, f"https://{HOST}:{self.server_address[1]}"
        self.certificate, key = write_certificate(folder)
        self.socket = server_tls((self.certificate, key)).wrap_socket(self.socket, server_side=True)


class _Forward(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {**self.headers, "X-Forwarded-Proto": "https", "X-Forwarded-For": self.client_address[0]}
        with closing(HTTPConnection(HOST, self.server.upstream_port, timeout=60, source_address=_SOURCE)) as upstream:
            upstream.request(self.command, self.path, body, headers)
            reply = upstream.getresponse()
            self.send_response_only(reply.status)
            for name, value in reply.getheaders():
                if name.lower() not in ("connection", "transfer-encoding"):
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(reply.read())

    do_POST = do_GET


def refusal(status):
    body = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": status, "message": "the drill says no"}
    return Reply(status, json.dumps(body).encode(), "application/json")


class FaultProxy:
    """Sits between Berth and the API server, and lets a fault answer instead of the server.

    `fault` is None, or a function that takes the request and a function that forwards it.
    """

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
        body = _stream(reply) if following else reply.data
        return Reply(reply.status, body, reply.headers.get("Content-Type", "text/plain"))


def _stream(reply):
    try:
        yield from reply.stream()
    except urllib3.exceptions.HTTPError as error:
        raise ConnectionResetError from error  # This hangs up, so that a broken log does not look like a finished one.
    finally:
        reply.close()
        reply.release_conn()
