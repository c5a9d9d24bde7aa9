"""What is kept of an attempt's pods, for when they are gone."""

from jobs.models import Attempt
from jobs.tracking.containers import phase_of, termination_of
from kube.objects import Pod


def workers_record(attempt: Attempt, pods: list[Pod | None]) -> None:
    known = {worker["index"]: worker for worker in attempt.workers}
    for index, pod in enumerate(pods):
        if pod:
            ending = termination_of(pod)
            known[index] = {
                "index": index,
                "role": "ps" if pod.metadata.labels.get("volcano.sh/task-spec") == "ps" else "worker",
                "pod": pod.metadata.name,
                "node": pod.spec.node_name,
                "phase": phase_of(pod),
                "exitCode": ending.exit_code if ending else None,
            }
        elif index in known and known[index]["phase"] not in ("Succeeded", "Failed"):
            known[index] = {**known[index], "phase": "Deleted"}
    workers = [known[index] for index in sorted(known)]
    if workers != attempt.workers:
        attempt.workers = workers
        Attempt.objects.filter(pk=attempt.pk).update(workers=workers)
