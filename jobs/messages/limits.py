"""Messages for the reasons that name one of the cluster's own objects, such as a ResourceQuota."""

from collections.abc import Mapping
from typing import Any

from django.utils.translation import gettext as _

from core.units import format_list, format_nodes, format_resource
from planning.limit_rules import LimitKind
from planning.reasons import Code

Details = Mapping[str, Any]


def limit_message(code: Code, details: Details) -> str:
    if details["limitedBy"] == LimitKind.RUNTIME_CLASS:
        return _runtime_class(details)
    resource = details["resource"].removeprefix("count/")
    amounts = {name: details[name] for name in ("asked", "limit", "used") if name in details}
    facts = {
        **details,
        **{name: format_resource(resource, amount, details["kind"]) for name, amount in amounts.items()},
    }
    if details["limitedBy"] == LimitKind.LIMIT_RANGE:
        return _limit_range(details["cause"]) % facts
    if "guaranteedTo" in details:
        facts["queues"] = format_list(details["guaranteedTo"])
        if code != Code.QUOTA_IN_USE:
            return (
                _("The job needs %(asked)s, but the guarantees of other Queues (%(queues)s) leave %(limit)s.") % facts
            )
        message = _(
            "The guarantees of other Queues (%(queues)s) leave the Queue %(name)s %(limit)s. "
            "Its jobs hold %(used)s, and this one needs %(asked)s."
        )
    elif code == Code.QUOTA_IN_USE:
        message = _(
            "The %(limitedBy)s %(name)s allows %(limit)s. Work under it holds %(used)s, and this job needs %(asked)s."
        )
    else:
        message = _("The job needs %(asked)s, but the %(limitedBy)s %(name)s allows only %(limit)s.")
    return message % facts


def queue_unavailable_message(details: Details) -> str:
    match details["cause"]:
        case "missing":
            return _("The project's Volcano Queue %(name)s does not exist.") % details
        case "parent":
            return _("The project's Volcano Queue %(name)s has child Queues, so it takes no jobs.") % details
    return _("The project's Volcano Queue %(name)s is closed.") % details


def limits_unknown_message(details: Details) -> str:
    message = _("Berth cannot read these objects in the cluster, so it may not count their limits: %(kinds)s.")
    return message % {"kinds": format_list(details["kinds"])}


def _limit_range(cause: str) -> str:
    match cause:
        case "least":
            return _(
                "The LimitRange %(name)s requires at least %(limit)s for each pod, and the job asks for %(asked)s."
            )
        case "most":
            return _("The LimitRange %(name)s allows at most %(limit)s for each pod, and the job asks for %(asked)s.")
    return _("The LimitRange %(name)s requires each pod to ask for an amount of %(resource)s.")


def _runtime_class(details: Details) -> str:
    if details["cause"] == "missing":
        return _("This type's RuntimeClass %(name)s does not exist in the cluster.") % details
    message = _("The job needs %(wanted)s. The node selector of the RuntimeClass %(name)s leaves %(found)s.")
    return message % {**details, "wanted": format_nodes(details["nodes"])}
