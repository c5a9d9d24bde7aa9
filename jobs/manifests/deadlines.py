"""What a pod needs to know of its time limit, and what it reports after the signal before that limit."""

from jobs.manifests.names import TERMINATION_LOG, TOOLS_MOUNT, Manifest
from jobs.models import Job
from jobs.models.choices import SIGNAL_NUMBERS, Signal

DEFAULT_SIGNAL_SECONDS = 300
# scripts/signal.sh leaves one of these as the termination message. The command's exit code follows the first.
SIGNALLED_MARK, DONE_MARK = "berth-signalled", "berth-done"

_FIRST_LIMIT = "BERTH_FIRST_LIMIT"


def wants_signal(job: Job) -> bool:
    return bool(job.signal or job.signal_before_seconds)


def deadline_variables(job: Job, time_limit: int | None) -> dict[str, object]:
    """A job without a limit is told the file's name too, since it may get a limit while it runs."""
    variables: dict[str, object] = {"BERTH_DEADLINE_FILE": f"{TOOLS_MOUNT}/deadline", _FIRST_LIMIT: time_limit}
    if wants_signal(job):
        signal = Signal(job.signal or Signal.USR1)
        variables |= {
            "BERTH_SIGNAL": signal.value,
            "BERTH_SIGNAL_NUMBER": SIGNAL_NUMBERS[signal],
            "BERTH_SIGNAL_SECONDS": job.signal_before_seconds or DEFAULT_SIGNAL_SECONDS,
            "BERTH_DONE_FILE": f"{TOOLS_MOUNT}/done",
            "BERTH_TERMINATION_LOG": TERMINATION_LOG,
        }
    return variables


def first_time_limit(manifest: Manifest) -> int | None:
    """Returns the limit from which the pods work out their deadline."""
    match manifest:
        case {"spec": {"tasks": [{"template": {"spec": {"containers": [{"env": variables}, *_]}}}, *_]}}:
            return next((int(each["value"]) for each in variables if each["name"] == _FIRST_LIMIT), None)
    return None
