"""The drill's promises, as plain functions of the evidence. Each yields a line for every breach."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from tests.drill.workload import PROJECT_OF, QUOTAS


class JobRow(NamedTuple):
    id: int
    name: str
    state: str


class Charge(NamedTuple):
    """An allocation, with the plan and the attempt that it pays for, if any."""

    user: str
    plan: str | None
    attempt: int | None
    devices: int
    began: float
    ended: float


@dataclass
class Observations:
    plans: dict  # From the clients
    accepted: dict
    refusals: list
    starts: list  # From the kubelet
    pod_peaks: dict  # From the API server
    leftovers: list
    jobs: list  # From the database
    charges: list

    def runs_of(self, name):
        """For each attempt that started anything, the pods of its starts."""
        runs = defaultdict(list)
        for start in self.starts:
            if start.plan == name:
                runs[start.attempt].append(start.pod)
        return runs


def lost(evidence):
    yield from (f"not accepted: {refusal}" for refusal in evidence.refusals)
    rows = {row.id: row for row in evidence.jobs}
    for name, plan in evidence.plans.items():
        row, runs = rows.get(evidence.accepted.get(name)), evidence.runs_of(name)
        if row is None or row.name != name:
            yield f"{name} is not in the database under the id that its client was given"
        elif row.state not in plan.endings:
            yield f"{name} (id {row.id}) is {row.state}, not {' or '.join(sorted(plan.endings))}"
        elif row.state != "cancelled" and len(runs) < plan.runs:
            yield f"{name} (id {row.id}) is {row.state} after {len(runs)} of {plan.runs} runs"
        elif row.state == "succeeded" and len(set(runs[max(runs)])) < plan.nodes:
            yield f"{name} (id {row.id}) succeeded without all its workers"


def run_twice(evidence):
    for name, count in Counter(row.name for row in evidence.jobs).items():
        if count > 1:
            yield f"{name} was stored {count} times"
    for pod, count in Counter(start.pod for start in evidence.starts).items():
        if count > 1:
            yield f"pod {pod} was started {count} times"
    for name, plan in evidence.plans.items():
        if len(runs := evidence.runs_of(name)) > plan.runs:
            yield f"{name} (id {evidence.accepted.get(name)}) ran {len(runs)} times, not {plan.runs}"


def peaks(evidence):
    """The most devices that each user and project held at one moment, by each witness."""
    return {
        "containers": _peaks((evidence.plans[start.plan].user, start) for start in evidence.starts),
        "pods": evidence.pod_peaks,
        "allocations": _peaks((charge.user, charge) for charge in evidence.charges),
    }


def over_quota(evidence):
    for witness, most in peaks(evidence).items():
        for owner, devices in most.items():
            if devices > QUOTAS[owner]:
                yield f"{owner} had {devices} devices in {witness}, with a quota of {QUOTAS[owner]}"
    charges = {(charge.plan, charge.attempt): charge for charge in evidence.charges}
    for start in evidence.starts:
        charge = charges.get((start.plan, start.attempt))
        if charge is None or start.began < charge.began or start.ended > charge.ended:
            yield f"pod {start.pod} ran while no quota was charged for it"


def leaked(evidence):
    for charge in evidence.charges:
        if charge.ended == math.inf:
            yield f"{charge.user} is still charged {charge.devices} devices for {charge.plan or 'no job'}"


def orphans(evidence):
    yield from (f"{item} is still in the cluster" for item in evidence.leftovers)
    yield from (f"pod {start.pod} still runs" for start in evidence.starts if start.ended == math.inf)


CHECKS = {"lost": lost, "run twice": run_twice, "over quota": over_quota, "quota leaked": leaked, "orphans": orphans}


def find_violations(evidence):
    return {name: list(check(evidence)) for name, check in CHECKS.items()}


def _peaks(spans):
    changes = []
    for user, span in spans:
        changes += [(span.began, span.devices, user), (span.ended, -span.devices, user)]
    held, most = Counter(), Counter()
    for _, devices, user in sorted(changes):  # At one instant, what ends comes first.
        for owner in (user, PROJECT_OF[user]):
            held[owner] += devices
            most[owner] = max(most[owner], held[owner])
    return most
