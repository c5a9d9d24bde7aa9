import time

from quotas.models import ProjectCluster
from resources.models import Cluster
from tests.support.lab import Lab


class Further(Lab):
    """Returns a lab with the same users and database, for another of the clusters of `vision`."""

    def __init__(self, lab, name, kubeconfig, api, controllers, **link):
        vars(self).update(vars(lab), api=api, controllers=controllers)
        self.cluster = Cluster.objects.create(name=name, kubeconfig=str(kubeconfig))
        position = lab.project.cluster_links.count()
        ProjectCluster.objects.create(project=lab.project, cluster=self.cluster, position=position, **link)


def run_until(labs, job_id, *states):
    deadline = time.monotonic() + 30
    while labs[0].states(job_id)[0] not in states:
        assert time.monotonic() < deadline, f"not {states}: {labs[0].job(job_id)}"
        for lab in labs:
            lab.step()
    return labs[0].job(job_id)


def plan(*labs):
    """Runs a cycle in each cluster, and then lets each offer the others the jobs that it could not start."""
    for task in ("admit", "foresee", "overflow"):
        for lab in labs:
            lab.work(task)


def timeline(job):
    return [event["code"] for event in job["events"]]


def notes(forecast):
    return {note["code"]: note["message"] for note in forecast["notes"]}
