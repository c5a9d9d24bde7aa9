from django.db.models import Count
from django.http import HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from berth.errors import BerthError
from jobs.arrays import summaries_of
from jobs.listing import FIRST_OR_ALONE, any_in_states, jobs_matching
from jobs.places import PlaceBook
from jobs.states import FINAL, State
from quotas.selectors import ProjectStanding, clusters_of, standings_of
from web.access import PageRequest, signed_in
from web.form.cards import Card, cards_of

MOST_JOBS = 8
_UNFINISHED = [state for state in State if state not in FINAL]


@signed_in
@require_safe
def home(request: PageRequest) -> HttpResponse:
    mine = jobs_matching(request.user, user=request.user.username).defer("command", "env")
    folded, unfinished = mine.filter(FIRST_OR_ALONE), any_in_states(*_UNFINISHED)
    jobs = list(folded.filter(unfinished)[:MOST_JOBS])
    jobs += folded.exclude(unfinished)[: MOST_JOBS - len(jobs)]
    counts = dict(mine.filter(state__in=_UNFINISHED).order_by().values_list("state").annotate(Count("pk")))
    projects = [(standing, _cards(standing)) for standing in standings_of(request.user)]
    context = {
        "jobs": jobs,
        "places": PlaceBook(),
        "arrays": summaries_of(jobs),
        "counts": [(state, counts[state]) for state in State if state in counts],
        "projects": projects,
        "stale": any(card.report.stale for _, cards in projects for card in cards),
    }
    return render(request, "web/home/live.html" if request.htmx else "web/home.html", context)


def _cards(standing: ProjectStanding) -> list[Card]:
    try:
        return cards_of(standing, *clusters_of(standing.membership.project))
    except BerthError:  # The project has no cluster yet.
        return []
