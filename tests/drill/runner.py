"""Feeds the stack with jobs, strikes it with faults, lets it settle, and gathers the evidence."""

import math
import random
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC

import MySQLdb

from tests.drill import invariants
from tests.drill.faults import FAULTS
from tests.drill.observers import leftovers
from tests.drill.stack import Stack
from tests.drill.workload import QUOTAS, draw_scenario
from tests.support.processes import wait_until

_LANES = 2  # Faults under way at once.
_MOST_UNFINISHED = 60  # Past this the next fault waits, or all faults would be over before most jobs had begun.
_BREATH_SECONDS = 45
_STALLED_SECONDS = 150  # Longer than any timeout or backoff that the drill's jobs meet.
_BATCH_SECONDS = 6


@dataclass
class Report:
    evidence: invariants.Observations
    fired: Counter
    missed: Counter
    repeats: int
    seconds: float

    def __post_init__(self):
        self.breaches = invariants.find_violations(self.evidence)

    def __str__(self):
        states = Counter(row.state for row in self.evidence.jobs)
        peaks = invariants.peaks(self.evidence)
        lines = [
            f"{len(self.evidence.accepted)} jobs accepted and {self.fired.total()} faults in {self.seconds:.0f} s",
            ", ".join(f"{count} {state}" for state, count in states.most_common()),
            f"{len(self.evidence.starts)} containers started; clients repeated {self.repeats} requests",
            "",
            "fired missed",
            *(f"{self.fired[name]:5} {self.missed[name]:6}  {name}" for name in FAULTS),
            "",
            f"quota, and the most held at once by {', '.join(peaks)}",
            *(
                f"{quota:5} {''.join(f'{most[owner]:4}' for most in peaks.values())}  {owner}"
                for owner, quota in QUOTAS.items()
            ),
            "",
        ]
        for check, found in self.breaches.items():
            lines += [f"{check}: {len(found)}", *(f"    {line}" for line in found[:20])]
        return "\n".join(lines)


def run_drill(folder, database, *, jobs, faults, seed, kinds=tuple(FAULTS), say=print):
    """A fault that finds nothing to strike is replaced, so there may be more jobs than asked for."""
    with Stack(folder, database) as stack:
        began = time.monotonic()
        conductor = _Conductor(stack, math.ceil(jobs / faults), faults, seed, kinds, say)
        conductor.strike_all()
        say("The faults are over. Waiting for the jobs to end and the cluster to empty.")
        _settle(stack)
        seconds = time.monotonic() - began
        _keep_history(stack)
        return Report(_gather(stack), conductor.fired, conductor.missed, stack.clients.repeats, seconds)


class _Conductor:
    def __init__(self, stack, batch, faults, seed, kinds, say):
        self.fired, self.missed = Counter(), Counter()
        self._stack, self._batch, self._owed, self._say = stack, batch, faults, say
        self._chance = random.Random(seed)
        # Every kind comes once before any comes again.
        rounds = [self._chance.sample(kinds, len(kinds)) for _ in range(math.ceil(2 * faults / len(kinds)))]
        self._schedule = [name for names in rounds for name in names][: 2 * faults]
        self._lock, self._targets = threading.Lock(), defaultdict(threading.Lock)

    def strike_all(self):
        with ThreadPoolExecutor(_LANES) as pool:
            try:
                for lane in [pool.submit(self._lane) for _ in range(_LANES)]:
                    lane.result()
            finally:
                self._schedule = []  # After Ctrl-C or an error, no further fault begins.

    def _lane(self):
        while turn := self._next_turn():
            name, plans, chance = turn
            wait_until(lambda: _unfinished(self._stack) < _MOST_UNFINISHED, _BREATH_SECONDS, pause=1)
            with self._targets[FAULTS[name].target]:
                for plan in plans:
                    self._stack.clients.begin(plan, delay=chance.uniform(0, _BATCH_SECONDS))
                struck = FAULTS[name].strike(self._stack, chance)
            with self._lock:
                (self.fired if struck else self.missed)[name] += 1
                self._owed += not struck
            self._say(f"{self.fired.total():4} {'fired' if struck else 'missed'}: {name}")

    def _next_turn(self):
        with self._lock:
            if not self._owed or not self._schedule:
                return None
            self._owed -= 1
            first = len(self._stack.plans)
            plans = [draw_scenario(first + number, self._chance) for number in range(self._batch)]
            self._stack.plans.update({plan.name: plan for plan in plans})
            return self._schedule.pop(0), plans, random.Random(self._chance.random())


def _unfinished(stack):
    try:
        return stack.database.rows("SELECT COUNT(*) FROM jobs_job WHERE finished_at IS NULL")[0][0]
    except MySQLdb.OperationalError:
        return math.inf


def _settle(stack):
    """Until nothing is left to do, or the amount left has stopped falling."""
    wait_until(lambda: not stack.clients.busy, _STALLED_SECONDS * 3)
    least, since = (math.inf, math.inf), time.monotonic()
    while any(least) and time.monotonic() - since < _STALLED_SECONDS:
        time.sleep(1)
        if (left := (_unfinished(stack), len(leftovers(stack.plane.api)))) < least:
            least, since = left, time.monotonic()


def _gather(stack):
    charges = stack.database.rows(
        """
        SELECT u.username, j.name, t.number, a.milli_devices DIV 1000, a.opened_at, a.closed_at
        FROM quotas_allocation a JOIN accounts_user u ON u.id = a.user_id
        LEFT JOIN jobs_attempt t ON t.allocation_id = a.id LEFT JOIN jobs_job j ON j.id = t.job_id
        """
    )
    return invariants.Observations(
        plans=stack.plans,
        accepted=stack.clients.accepted,
        refusals=stack.clients.refusals,
        starts=stack.kubelet.starts,
        pod_peaks=stack.pods.peaks,
        leftovers=leftovers(stack.plane.api),
        jobs=[invariants.JobRow(*row) for row in stack.database.rows("SELECT id, name, state FROM jobs_job")],
        charges=[invariants.Charge(*row, _seconds(opened), _seconds(closed)) for *row, opened, closed in charges],
    )


def _keep_history(stack):
    """The database goes with the drill, and a breach is hard to explain without it."""
    queries = {
        "events": "SELECT job_id, at, attempt, code, details FROM jobs_event ORDER BY job_id, id",
        "attempts": "SELECT job_id, number, uid, outcome, reasons, create_sent_at, ended_at FROM jobs_attempt",
    }
    for name, query in queries.items():
        lines = ["\t".join(map(str, row)) for row in stack.database.rows(query)]
        (stack.folder / f"{name}.tsv").write_text("\n".join(lines))
    (stack.folder / "starts.txt").write_text("\n".join(map(str, stack.kubelet.starts)))


def _seconds(moment):
    return moment.replace(tzinfo=UTC).timestamp() if moment else math.inf
