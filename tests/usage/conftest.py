import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.cluster_objects import node
from tests.support.servers import HOST


class Site(ThreadingHTTPServer):
    """Answers each GET with the status and the body that `answer` gives for its path."""

    def __init__(self):
        super().__init__((HOST, 0), _Handler)
        self.target, self.asked = f"{HOST}:{self.server_port}", []
        self.url = f"http://{self.target}"
        self.answer = lambda path: (404, "")

    def handle_error(self, request, client_address):
        """A client may leave before it has its answer."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        status, text = self.server.answer(self.path)
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; version=0.0.4")
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def site():
    with Site() as site:
        threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
        yield site
        site.shutdown()


@pytest.fixture
def lab(lab):
    lab.load(node("n1"), node("n2"), rule="flexible")
    return lab
