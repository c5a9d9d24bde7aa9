from dataclasses import replace

from django.http import HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from core.errors import BerthError
from jobs.codes import UNFINISHED, State
from jobs.lifecycle.arrays import load_array_summaries
from jobs.lists.filters import JobListing
from jobs.queueing.places import PlaceBook
from quotas.selectors import ProjectStanding, clusters_of, standings_of
from web.access import PageRequest, signed_in
from web.device_types import TypeOffer, cards_of

MOST_JOBS = 8


@signed_in
@require_safe
def home(request: PageRequest) -> HttpResponse:
    mine = JobListing(request.user, user=request.user.username, fold_arrays=True)
    jobs = replace(mine, states=UNFINISHED).page(MOST_JOBS).jobs
    if len(jobs) < MOST_JOBS:
        jobs += [job for job in mine.page(MOST_JOBS).jobs if job not in jobs][: MOST_JOBS - len(jobs)]
    counts = mine.count_by_state()
    projects = [(standing, _cards(standing)) for standing in standings_of(request.user)]
    context = {
        "jobs": jobs,
        "places": PlaceBook(),
        "arrays": load_array_summaries(jobs),
        "counts": [(state, counts[state]) for state in State if state in counts],
        "projects": projects,
        "stale": any(card.report.stale for _, cards in projects for card in cards),
    }
    return render(request, "web/home/live.html" if request.htmx else "web/home.html", context)


def _cards(standing: ProjectStanding) -> list[TypeOffer]:
    try:
        return cards_of(standing, *clusters_of(standing.membership.project))
    except BerthError:  # The project has no cluster yet.
        return []
