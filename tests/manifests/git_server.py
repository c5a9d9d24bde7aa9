"""Repositories on loopback, served by git's own HTTP backend."""

import base64
import os
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

GIT_ENV = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}


def git(folder, *arguments):
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *arguments]
    return subprocess.run(command, cwd=folder, env=GIT_ENV, check=True, capture_output=True, text=True).stdout.strip()


def commit(folder, text):
    if not folder.exists():
        (folder / "src").mkdir(parents=True)
        git(folder, "init", "--initial-branch=trunk")
    (folder / "src/version").write_text(f"{text}\n")
    git(folder, "add", ".")
    git(folder, "commit", "-m", text)
    return git(folder, "rev-parse", "HEAD")


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        given = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode()
        if given:
            self.server.logins.add(given)
        if self.server.token and given.partition(":")[2] != self.server.token:
            self.wfile.write(b'HTTP/1.0 401 Unauthorized\r\nWWW-Authenticate: Basic realm="git"\r\n\r\n')
            return
        path, _, query = self.path.partition("?")
        env = GIT_ENV | {
            "GIT_PROJECT_ROOT": str(self.server.folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
        }
        reply = subprocess.run(["git", "http-backend"], input=body, env=env, capture_output=True).stdout
        status = reply.removeprefix(b"Status: ").partition(b"\r")[0] if reply.startswith(b"Status") else b"200 OK"
        self.wfile.write(b"HTTP/1.0 " + status + b"\r\n" + reply)

    do_GET = do_POST = answer


@contextmanager
def serving(folder, token=""):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.folder, server.token, server.logins = folder, token, set()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
