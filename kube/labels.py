"""The labels on objects that Berth creates. Their values are ids, never names, since a name may be any text."""

INSTALLATION = "berth/installation"
PROJECT = "berth/project-id"
USER = "berth/user-id"
JOB = "berth/job-id"
ATTEMPT = "berth/attempt"

HOSTNAME = "kubernetes.io/hostname"


def attempt_key(job_id: int | str, number: int | str) -> str:
    return f"{job_id}-{number}"


def read_attempt_key(labels: dict[str, str]) -> str:
    return attempt_key(labels.get(JOB, ""), labels.get(ATTEMPT, ""))
