"""What a user would get in whichever of the project's clusters the job would go to. Nothing here is stored."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from accounts.models import User
from core.errors import InvalidField
from jobs.codes import RunCode
from jobs.forecasting.offers import merged
from jobs.forecasting.questions import Offer, Question, ask
from jobs.overflow.choice import as_guest, choose, is_about_the_cluster, route_of
from jobs.spec import JobSpec
from planning.decision import Decision
from planning.reasons import Reason, Verdict, reason
from planning.request import JobKind


class Forecaster:
    """The further clusters are asked only if home does not start the job."""

    def __init__(self, home: Question, ask_further: Callable[[], list[Question]]) -> None:
        self.home, self._ask_further = home, ask_further
        self._has_several = len(home.links) > 1

    @cached_property
    def chosen(self) -> Question:
        """Where the job would be sent. If every cluster refuses it, the first that has its device type says why."""
        if not self._has_several:
            return self.home
        return choose(self._decisions()) or next(filter(_has_the_type, (self.home, *self._further)), self.home)

    @property
    def overflows(self) -> bool:
        return self.chosen is not self.home

    def resized(self, kind: JobKind, nodes: int, devices_per_node: int) -> "Forecaster":
        def resize(question: Question) -> Question:
            request = question.request.replace(kind=kind, nodes=nodes, devices_per_node=devices_per_node)
            return replace(question, request=request)

        return Forecaster(resize(self.home), lambda: [resize(each) for each in self._further])

    def verdict_for(self, kind: JobKind, nodes: int, devices_per_node: int) -> Verdict:
        chosen = self.resized(kind, nodes, devices_per_node).chosen
        return chosen.outlook.verdict(chosen.request)

    def offer(self) -> Offer:
        at_home = self.home.offer()
        if not self._has_several or not self._further:
            return at_home
        return merged([at_home, *(each.offer() for each in self._further)], self.verdict_for)

    def forecast(self) -> dict[str, Any]:
        """In the form that is stored with a job."""
        told = {**self.chosen.forecast(), "cluster": self.chosen.cluster.name}
        if self._has_several and (note := self._note(told["verdict"])):
            told["notes"] = [note.as_json(), *told["notes"]]
        return told

    @cached_property
    def _further(self) -> list[Question]:
        return self._ask_further()

    @cached_property
    def _at_home(self) -> Decision:
        return self.home.outlook.decide(self.home.request)

    def _decisions(self) -> Iterator[tuple[Question, Decision]]:
        yield self.home, self._at_home
        for each in self._further:
            yield each, each.outlook.decide(as_guest(each.request))

    def _note(self, verdict: str) -> Reason | None:
        home, why = self.home, self._at_home.reasons
        if self.overflows and verdict != Verdict.REFUSED:
            names = {"cluster": self.chosen.cluster.name, "home": home.cluster.name}
            if not _has_the_type(home):
                return reason(RunCode.GOES_ELSEWHERE, **names, deviceType=home.request.device_type)
            return reason(RunCode.GOES_ELSEWHERE, **names, why=[each.as_json() for each in why])
        if verdict == Verdict.STARTS_NOW or not is_about_the_cluster(why):
            return None
        for link in home.links[1:]:
            if lacking := [each.name for each in home.grants.volumes if link.cluster_id not in each.also_in]:
                return reason(RunCode.VOLUMES_ELSEWHERE, cluster=link.cluster.name, volumes=lacking)
        return None if verdict == Verdict.REFUSED else reason(RunCode.MAY_OVERFLOW)


def get_forecaster(*, user: User, spec: JobSpec) -> Forecaster:
    home = ask(user=user, spec=spec)

    def ask_further() -> list[Question]:
        questions = []
        for cluster in route_of([link.cluster for link in home.links], home.grants.volumes)[1:]:
            with suppress(InvalidField):  # Its default memory there may be less than its shared memory.
                questions.append(ask(user=user, spec=spec, cluster=cluster, marks=home.marks))
        return questions

    return Forecaster(home, ask_further)


def _has_the_type(question: Question) -> bool:
    pool = question.outlook.before.snapshot.pools.get(question.request.device_type)
    return bool(pool and pool.nodes)
