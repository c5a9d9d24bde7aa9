"""A reverse proxy on loopback that ends TLS, and tells the server behind it what nginx is set up to tell."""

import ssl
import threading
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from sandbox.files import write_certificate
from tests.support.servers import HOST

# Gunicorn believes any proxy at 127.0.0.1, which an Ingress never is.
_SOURCE = ("127.0.0.2", 0)


class TlsProxy(ThreadingHTTPServer):
    def __init__(self, folder, upstream_port):
        super().__init__((HOST, 0), _Forward)
        self.upstream_port, self.url = upstream_port, f"https://{HOST}:{self.server_address[1]}"
        self.certificate, key = write_certificate(folder)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.certificate, key)
        self.socket = context.wrap_socket(self.socket, server_side=True)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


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
