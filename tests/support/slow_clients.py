"""Provides clients that stall in every possible way, and a site with large replies for them to request."""

import json
import resource
import socket
from contextlib import ExitStack, contextmanager
from http.client import HTTPResponse
from pathlib import Path

from tests.support.servers import HOST

LOG = b"".join(b"step %9d loss 0.12345678901\n" % number for number in range(2**17 + 2**14))  # 4.6 MiB
STATIC_FILE = "/static/drf_spectacular_sidecar/swagger-ui-dist/swagger-ui-bundle.js"
BODY = b'{"name": "slow"}'.ljust(2**20)


def fill(exported_quotas=1000):
    """Returns an administrator's token and the id of a job whose log is LOG. Needs Django to be set up."""
    from django.utils import timezone

    from accounts.models import Membership, Project, User
    from accounts.tokens import token_create
    from jobs.logs.archiving import file_write
    from jobs.logs.writing import FILE_BYTES
    from jobs.models import Attempt, Job, Log, LogPiece
    from quotas.models import Allocation, MemberQuota
    from resources.models import Cluster, DeviceType

    now, user = timezone.now(), User.objects.create_superuser("admin")
    cluster = Cluster.objects.create(name="main")
    # Long names make a large export of few rows.
    project, device_type = Project.objects.create(name="p" * 50), DeviceType.objects.create(name="t" * 60)
    User.objects.bulk_create(User(username=str(number).rjust(150, "u")) for number in range(exported_quotas))
    Membership.objects.bulk_create(Membership(project=project, user=each) for each in User.objects.all())
    MemberQuota.objects.bulk_create(
        MemberQuota(membership=each, device_type=device_type, devices=1) for each in Membership.objects.all()
    )
    owner = {"project": project, "user": user, "device_type": device_type, "cluster": cluster}
    job = Job.objects.create(**owner, kind="regular", nodes=1, devices_per_node=1, state="succeeded", finished_at=now)
    container = {"args": ["python train.py --password=Zx81kQp0Lm3v9TwE"]}  # Masking costs a download memory.
    task = {"name": "worker", "replicas": 1, "template": {"spec": {"containers": [container]}}}
    attempt = Attempt.objects.create(
        job=job,
        number=1,
        cluster=cluster,
        allocation=Allocation.objects.create(**owner, milli_devices=0, cpu_millis=0, memory_bytes=0, closed_at=now),
        assignments=[],
        manifest={"metadata": {"name": "job"}, "spec": {"tasks": [task]}},
        admitted_at=now,
        ended_at=now,
    )
    log = Log.objects.create(
        attempt=attempt, worker=0, size=len(LOG), archived_size=len(LOG), finished_at=now, archived=True
    )
    for start in range(0, len(LOG), FILE_BYTES):
        content = LOG[start : start + FILE_BYTES]
        LogPiece.objects.create(log=log, start=start, end=start + len(content), file=file_write(log, start, content))
    return token_create(user=user)[1], job.pk


def head(path, token="", method="GET", **headers):
    lines = [f"{method} {path} HTTP/1.1", f"Host: {HOST}", f"Authorization: Bearer {token}"]
    lines += [f"{name.replace('_', '-')}: {value}" for name, value in headers.items()]
    return "\r\n".join([*lines, "", ""]).encode()


def stalls(token, job):
    """Returns, for each kind of slow client, what it sends before it stalls and what it would send afterwards."""
    upload = head("/api/v1/tokens", token, "POST", Content_Type="application/json", Content_Length=len(BODY)) + BODY
    me = head("/api/v1/me", token)
    return {
        "log download": (head(f"/api/v1/jobs/{job}/logs/download", token), b""),
        "followed log": (head(f"/api/v1/jobs/{job}/logs?offset=0", token), b""),
        "export": (head("/api/v1/quotas/export?type=csv", token), b""),
        "static file": (head(STATIC_FILE), b""),
        "body": (upload[:-1000], upload[-1000:]),
        "headers": (me[:-10], me[-10:]),
    }


class SlowClient(socket.socket):
    """This client reads nothing until it is told to finish."""

    def __init__(self, port, sent, rest=b""):
        super().__init__()
        self.rest = rest
        self.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16 * 1024)  # Otherwise the kernel would buffer megabytes.
        self.settimeout(60)
        self.connect((HOST, port))
        self.sendall(sent)

    def await_reply(self):
        """Returns once the reply that it asked for has begun."""
        if not self.rest:
            assert self.recv(12, socket.MSG_PEEK) == b"HTTP/1.1 200"

    def finish(self):
        self.sendall(self.rest)
        with HTTPResponse(self) as reply:
            reply.begin()
            return reply.status, reply.read()


@contextmanager
def stalled(port, requests):
    """Yields a client for each request, once the server has done all that it can for them."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= limits[0] < len(requests) + 500:
        resource.setrlimit(resource.RLIMIT_NOFILE, (len(requests) + 500, limits[1]))
    with ExitStack() as stack:
        clients = []
        for request in requests:
            clients.append(stack.enter_context(SlowClient(port, *request)))
            clients[-1].await_reply()
        yield clients


def descendants(pid):
    children = [
        int(child) for task in Path(f"/proc/{pid}/task").iterdir() for child in (task / "children").read_text().split()
    ]
    return [each for child in children for each in (child, *descendants(child))]


def measure_memory(pid):
    """Returns the resident bytes of a process and its descendants. This works only on Linux."""
    pages = sum(int(Path(f"/proc/{each}/statm").read_text().split()[1]) for each in (pid, *descendants(pid)))
    return pages * resource.getpagesize()


if __name__ == "__main__":
    import django

    from core.database import migrate_if_needed

    django.setup()
    migrate_if_needed()
    print(json.dumps(fill()))
