"""A worker's log, a page at a time."""

import codecs
from dataclasses import dataclass

from django.utils.translation import gettext as _

from berth.errors import InvalidField, Unavailable
from jobs.manifests import CONTAINER, pod_names
from jobs.models import Attempt, Job
from kube.client import connect
from kube.errors import KubeError, NotFound, Rejected
from kube.logs import read_log

PAGE_BYTES = 1024 * 1024


@dataclass(frozen=True)
class LogPage:
    """Offsets count bytes. `complete` means that nothing will ever follow `next_offset`."""

    attempt: int | None
    worker: int
    text: str
    offset: int
    next_offset: int
    complete: bool


def log_page(*, job: Job, attempt_number: int | None = None, worker: int | None = None, offset: int = 0) -> LogPage:
    """By default the latest attempt, and its worker that failed or else its first."""
    attempt = job.attempts.filter(number=attempt_number).first() if attempt_number else job.attempts.last()
    if attempt is None:
        if attempt_number:
            raise InvalidField("attempt", _("The job has no such attempt."))
        return LogPage(None, worker or 0, "", offset, offset, job.finished)
    if worker is None:
        worker = next((each["details"]["worker"] for each in attempt.reasons if "worker" in each["details"]), 0)
    if worker >= len(pod_names(attempt.manifest)):
        raise InvalidField("worker", _("The job has no such worker."))

    content = _read(attempt, worker, offset)
    complete = attempt.ended_at is not None and len(content) < PAGE_BYTES
    # A character that the page cuts in two is left for the next page.
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    text = decoder.decode(content, final=complete)
    return LogPage(attempt.number, worker, text, offset, offset + len(content) - len(decoder.getstate()[0]), complete)


def _read(attempt: Attempt, worker: int, offset: int) -> bytes:
    content, passed = b"", 0
    pod = pod_names(attempt.manifest)[worker]
    try:
        for block in read_log(
            connect(attempt.cluster.kubeconfig), namespace=attempt.namespace, pod=pod, container=CONTAINER
        ):
            content += block[max(0, offset - passed) :]
            passed += len(block)
            if len(content) >= PAGE_BYTES:
                break
    except KubeError as error:
        if not (isinstance(error, NotFound) or (isinstance(error, Rejected) and error.status == 400)):
            raise Unavailable("logs_unavailable", _("The cluster did not give the log. Try again shortly.")) from error
    return content[:PAGE_BYTES]
