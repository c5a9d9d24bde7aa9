"""A pass over the queue: first come, first served, and a job that cannot start lets later ones by."""

from collections.abc import Iterable
from dataclasses import dataclass

from planning.decision import Decision, decide
from planning.ledger import Ledger
from planning.reasons import Code, Verdict, reason
from planning.request import Request


@dataclass(frozen=True)
class Outlook:
    """The cluster before and after the waiting jobs that can start have done so."""

    before: Ledger
    after: Ledger
    decisions: tuple[Decision, ...]

    def decide(self, request: Request) -> Decision:
        """What a job that joins the end of the queue would get."""
        decision = decide(request, self.after)
        starting = self.after.unbound_jobs - self.before.unbound_jobs
        if decision.verdict == Verdict.WILL_QUEUE and starting and decide(request, self.before).placement:
            ahead = reason(Code.JOBS_AHEAD, where="berth", jobs=starting)
            return Decision(Verdict.WILL_QUEUE, (ahead, *decision.reasons))
        return decision


def plan_pass(ledger: Ledger, queue: Iterable[Request]) -> Outlook:
    after = ledger.copy()
    decisions = []
    for request in queue:
        decision = decide(request, after)
        if decision.placement:
            after.take(request.owner, request.device_type, decision.placement)
        decisions.append(decision)
    return Outlook(ledger, after, tuple(decisions))
