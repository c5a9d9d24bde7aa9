from typing import Any

from django import template

from reservations.selectors import reservations_seen_by
from reservations.wording import node_words, purpose_words, recurrence_words

register = template.Library()


@register.inclusion_tag("web/reservations.html", takes_context=True)
def reservation_panel(context: template.Context) -> dict[str, Any]:
    current = [seen for seen in reservations_seen_by(context["user"]) if seen.window]
    rows = [
        {
            "reservation": seen.reservation,
            "window": seen.window,
            "purpose": purpose_words(seen.reservation, seen.project),
            "nodes": node_words(seen.reservation, seen.nodes),
            "recurrence": recurrence_words(seen.reservation),
        }
        for seen in current
    ]
    return {"rows": rows, "several_clusters": len({seen.reservation.cluster_id for seen in current}) > 1}
