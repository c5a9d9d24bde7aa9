"""A server on loopback that refuses what Alibaba's, Huawei's and Tencent's stores are reported to refuse."""

import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from berth.doctor import Level
from berth.doctor.services import check_log_storage
from berth.settings.backends import _log_storage

pytestmark = pytest.mark.s3

HOST = "127.0.0.1"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        status, content = self.outcome()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    def outcome(self):
        objects, body = self.server.objects, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers["Host"].startswith("berth.") != self.server.bucket_in_host:
            return 403, b"<Error><Code>SecondLevelDomainForbidden</Code></Error>"
        if "aws-chunked" in self.headers.get("Content-Encoding", "") or "x-amz-trailer" in self.headers:
            return 400, b"<Error><Code>NotImplemented</Code></Error>"
        if self.command == "PUT":
            objects[self.path] = body
            return 200, b""
        if self.path not in objects:
            return 404, b""
        return (204, objects.pop(self.path)[:0]) if self.command == "DELETE" else (200, objects[self.path])

    do_GET = do_HEAD = do_PUT = do_DELETE = answer


@contextmanager
def serving(folder, name, bucket_in_host):
    """Serves over TLS, because boto sends trailing checksums only there."""
    request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test -out crt -keyout key"
    request += f" -addext subjectAltName=DNS:{name},DNS:berth.{name}"
    subprocess.run(["openssl", *request.split()], cwd=folder, check=True, capture_output=True)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(folder / "crt", folder / "key")
    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.objects, server.bucket_in_host = {}, bucket_in_host
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("name", "setting", "bucket_in_host"),
    [
        ("oss-cn-hangzhou-internal.aliyuncs.com", "", True),
        ("obs.cn-north-4.myhuaweicloud.com", "", True),
        ("cos.ap-guangzhou.myqcloud.com", "", True),
        ("minio.example.com", "", False),
        ("obs.example.com", "virtual", True),
    ],
)
def test_the_log_storage_works(settings, monkeypatch, tmp_path, name, setting, bucket_in_host):
    with serving(tmp_path, name, bucket_in_host) as port:
        # Every name leads to the test's own server, and no proxy is used.
        address = [(socket.AF_INET, socket.SOCK_STREAM, 0, "", (HOST, port))]
        monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: address)
        variables = {
            "BERTH_LOG_STORAGE": "s3://berth/logs",
            "AWS_ENDPOINT_URL": f"https://{name}:{port}",
            "AWS_CA_BUNDLE": str(tmp_path / "crt"),
            "AWS_ACCESS_KEY_ID": "berth",
            "AWS_SECRET_ACCESS_KEY": "none",
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_PROXY": "*",
            "no_proxy": "*",
        }
        for variable, value in variables.items():
            monkeypatch.setenv(variable, value)
        settings.BERTH_LOG_S3_ADDRESSING = setting
        settings.STORAGES = {**settings.STORAGES, "logs": _log_storage()}
        (finding,) = check_log_storage()
    assert finding.level is Level.OK, finding.text
