from django.db.models import Count
from django.http import HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from berth.errors import BerthError
from jobs.listing import jobs_matching
from jobs.states import FINAL, State
from quotas.selectors import ProjectStanding, home_of, standings_of
from web.access import PageRequest, signed_in
from web.form.cards import Card, cards_of

MOST_JOBS = 8


@signed_in
@require_safe
def home(request: PageRequest) -> HttpResponse:
    mine = jobs_matching(request.user, user=request.user.username).defer("command", "env", "forecast")
    unfinished = mine.filter(state__in=set(State) - set(FINAL))
    jobs = list(unfinished[:MOST_JOBS])
    jobs += mine.filter(state__in=FINAL)[: MOST_JOBS - len(jobs)]
    counts = dict(unfinished.order_by().values_list("state").annotate(Count("pk")))
    projects = [(standing, _cards(standing)) for standing in standings_of(request.user)]
    context = {
        "jobs": jobs,
        "counts": [(state, counts[state]) for state in State if state in counts],
        "projects": projects,
        "stale": any(card.report.stale for _, cards in projects for card in cards),
    }
    return render(request, "web/home/live.html" if request.htmx else "web/home.html", context)


def _cards(standing: ProjectStanding) -> list[Card]:
    try:
        return cards_of(standing, home_of(standing.membership.project).cluster)
    except BerthError:  # The project has no cluster yet.
        return []
