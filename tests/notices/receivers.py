"""A real mail server and a real webhook receiver, on loopback."""

import email
import email.policy
import json
import socket
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller
from standardwebhooks import Webhook, WebhookVerificationError

HOST = "127.0.0.1"
PATIENCE = 30


@contextmanager
def closed_port():
    """The port is bound, so that it is nobody else's, but nothing listens on it."""
    with socket.socket() as holder:
        holder.bind((HOST, 0))
        yield holder.getsockname()[1]


class MailServer:
    def __init__(self, **options):
        self.messages, self.recipients = [], []
        self.refusals = {}  # This maps an address to its refusal.
        with closed_port() as self.port:
            pass
        self._controller = Controller(self, hostname=HOST, port=self.port, ready_timeout=PATIENCE, **options)

    def __enter__(self):
        self._controller.start()
        return self

    def __exit__(self, *_):
        self._controller.stop()

    @property
    def subjects(self):
        return [message["Subject"] for message in self.messages]

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.refusals:
            return self.refusals[address]
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.recipients += envelope.rcpt_tos
        self.messages.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"


@dataclass
class Post:
    path: str
    headers: dict
    body: bytes

    @property
    def id(self):
        return self.headers["webhook-id"]

    @property
    def json(self):
        return json.loads(self.body)

    def is_signed_with(self, secret):
        try:
            Webhook(secret).verify(self.body, self.headers)
        except WebhookVerificationError:
            return False
        return True


class Receiver(ThreadingHTTPServer):
    """Answers 401 to a bad signature, and otherwise what `answer` returns: a status and headers."""

    def __init__(self):
        super().__init__((HOST, 0), _Handler)
        self.url = f"http://{HOST}:{self.server_port}/hook"
        self.posts, self.secret, self.id = [], None, None
        self.answer = lambda request: (204, {})
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def answers(self, status, **headers):
        self.answer = lambda request: (status, {name.replace("_", "-"): each for name, each in headers.items()})

    @property
    def events(self):
        return [(post.json["type"], post.json["data"]["id"]) for post in self.posts]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        post = Post(self.path, dict(self.headers), self.rfile.read(int(self.headers.get("Content-Length", 0))))
        self.server.posts.append(post)
        with suppress(ConnectionError):
            status, headers = self.server.answer(self) if post.is_signed_with(self.server.secret) else (401, {})
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()

    do_GET = do_POST

    def log_message(self, *_):
        pass
