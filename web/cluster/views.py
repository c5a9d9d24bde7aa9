from dataclasses import replace
from functools import partial
from typing import Any

from django.http import Http404, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.views.decorators.http import require_safe

from jobs.cluster_map.devices import DeviceState
from jobs.cluster_map.parameters import MapQuery
from jobs.cluster_map.sections import Selection
from jobs.cluster_map.selectors import cluster_map, cluster_maps
from jobs.cluster_map.whole_site import whole_site
from web.access import PageRequest, signed_in
from web.cluster.panels import MAX_NODES, address_of, closed_panel, open_panel, query_of

_FILTERS = [state for state in DeviceState if state != DeviceState.OTHERS]


@signed_in
@require_safe
def overview(request: PageRequest) -> HttpResponse:
    selection = replace(_selection(request), within=())
    maps = cluster_maps(request.user, selection)
    small = sum(len(section.states) for each in maps for section in each.sections) <= MAX_NODES
    draw = partial(open_panel, label=request.GET.get("label")) if small else closed_panel
    clusters = [(each, [draw(section, selection) for section in each.sections]) for each in maps]
    context = {"site": whole_site(maps), "clusters": clusters, "selection": selection, "filters": _FILTERS}
    return _render(request, "overview", context)


@signed_in
@require_safe
def device_type(request: PageRequest, cluster: str, name: str) -> HttpResponse:
    selection = _selection(request)
    found = cluster_map(request.user, cluster, selection)
    section, within = found.section(name), selection.within
    panel = open_panel(section, selection, request.GET.get("label"), request.GET.get("page"))
    context = {
        "map": found,
        "panel": panel,
        "page": panel.page,
        "selection": selection,
        "filters": _FILTERS,
        "top": reverse("cluster") + query_of(selection),
        "term": within[-1] if within else None,
        # Each level above this one: the term that names it, or None for the whole type, and its address.
        "trail": [
            (within[depth - 1] if depth else None, address_of(section, selection, *within[:depth]))
            for depth in range(len(within))
        ],
    }
    return _render(request, "type", context)


@signed_in
@require_safe
def node(request: PageRequest, cluster: str, name: str) -> HttpResponse:
    found = cluster_map(request.user, cluster, Selection())
    try:
        detail = found.node(name)
    except Http404:
        if not request.htmx:
            raise
        # A failed poll would claim that Berth does not answer.
        return render(request, "web/cluster/node_gone.html")
    section = found.section(detail.entries[0].device_type)
    places = [
        (term, address_of(section, Selection(), *detail.place[:depth])) for depth, term in enumerate(detail.place, 1)
    ]
    context = {"map": found, "node": detail, "places": places, "type_address": address_of(section, Selection())}
    return _render(request, "node", context)


def _selection(request: PageRequest) -> Selection:
    query = MapQuery(data=request.GET)
    if not query.is_valid():  # A hand-made address shows the map without the parts that are wrong.
        sound = request.GET.copy()
        for name in query.errors:
            del sound[name]
        query = MapQuery(data=sound)
    return query.selection()


def _render(request: PageRequest, level: str, context: dict[str, Any]) -> HttpResponse:
    return render(request, f"web/cluster/{level}_live.html" if request.htmx else f"web/cluster/{level}.html", context)
