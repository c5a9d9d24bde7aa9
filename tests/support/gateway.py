"""A proxy on loopback that leads to one API server, whatever name it is asked for."""

import base64
import select
import socket
import socketserver
import ssl
import threading
from contextlib import suppress
from urllib.parse import urlsplit

import yaml

from sandbox.loopback import HOST

HIDDEN_NAME = "api.behind-the-gateway.invalid"


class Gateway(socketserver.ThreadingTCPServer):
    """Speaks CONNECT, with or without TLS, or SOCKS5. `asked` is the name in each request that it let through."""

    daemon_threads = True

    def __init__(self, plane, scheme="http", credentials=""):
        super().__init__((HOST, 0), _Tunnel)
        self.plane, self.scheme, self.credentials, self.asked = plane, scheme, credentials, []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def kubeconfig(self, path, sign_in=""):
        """Names the server so that only the gateway can find it."""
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
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(gateway.plane.folder / "loopback.crt", gateway.plane.folder / "loopback.key")
            near = context.wrap_socket(near, server_side=True)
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
