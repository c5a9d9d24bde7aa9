"""Every route that Berth answers, spelt as in the table."""

import re

from django.urls import URLResolver, get_resolver

from berth.monitoring.health import HealthMiddleware

METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")


def all_routes():
    return {*routes_in(get_resolver().url_patterns), *HealthMiddleware(None)._answers}


def routes_in(patterns, prefix="/"):
    for each in patterns:
        route = prefix + _spelt(str(each.pattern))
        if isinstance(each, URLResolver):
            yield from routes_in(each.url_patterns, route)
        else:
            yield route


def _spelt(pattern):
    pattern = re.sub(r"\(\?P<(\w+)>[^)]*\)", r"{\1}", pattern).strip("^$")
    return re.sub(r"<(?:\w+:)?(\w+)>", r"{\1}", pattern)
