"""Messages for the planner's reasons, and for the bases of estimated starts."""

from collections.abc import Mapping
from typing import Any

from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from core.units import format_devices, format_list, format_mebibytes, format_moment, format_nodes, format_resource
from jobs.messages.budgets import over_budget_message
from jobs.messages.limits import limit_message, limits_unknown_message, queue_unavailable_message
from jobs.messages.promises import broken_promise_message
from planning.reasons import Ahead, Basis, Code

Details = Mapping[str, Any]


def planner_message(code: Code, details: Details) -> str:
    if "limitedBy" in details:
        return limit_message(code, details)
    match code:
        case Code.DEVICE_TYPE_NOT_ALLOWED:
            return _("The device type %(deviceType)s is not open to you in this project.") % details
        case Code.OVER_QUOTA:
            return _over_quota(details)
        case Code.SIZE_NOT_OFFERED:
            return _size_not_offered(details)
        case Code.NEVER_FITS:
            return _never_fits(details)
        case Code.QUOTA_IN_USE if details.get("surcharged"):
            return _("%(reason)s CPU and memory beyond the devices' share count too.") % {
                "reason": _quota_in_use(details)
            }
        case Code.QUOTA_IN_USE:
            return _quota_in_use(details)
        case Code.OVER_BUDGET:
            return over_budget_message(details)
        case Code.DEVICES_BUSY:
            return _devices_busy(details)
        case Code.CPU_OR_MEMORY_BUSY:
            return _cpu_or_memory_busy(details)
        case Code.NODES_UNAVAILABLE:
            return _nodes_unavailable(details)
        case Code.JOBS_AHEAD:
            return _jobs_ahead(details)
        case Code.NODES_RESERVED if details["open"]:
            return _("The nodes that have room are reserved: %(name)s.") % details
        case Code.NODES_RESERVED:
            return _("The nodes that have room will be reserved before the job is sure to end: %(name)s.") % details
        case Code.PREEMPTING if not details["jobs"]:
            return _("Jobs that are stopping are about to make room for it.")
        case Code.PREEMPTING:
            return ngettext(
                "It waits while %(count)s preemptible job is stopped to make room.",
                "It waits while %(count)s preemptible jobs are stopped to make room.",
                details["jobs"],
            ) % {"count": details["jobs"]}
        case Code.ARRAY_CAP:
            return _("Its array already runs as many jobs at once as it may: %(most)s.") % details
        case Code.INVENTORY_STALE:
            return _("Berth has no recent data from the cluster. Jobs are accepted, and wait until it answers.")
        case Code.QUEUE_UNAVAILABLE:
            return queue_unavailable_message(details)
        case Code.LIMITS_UNKNOWN:
            return limits_unknown_message(details)
        case Code.QUEUES_CONTEND:
            return _("Jobs from outside Berth also wait in Volcano, which may keep a share of the cluster for them.")
        case Code.NODE_TOTALS:
            return _("This type's plugin does not report each card's use, so the forecast is based on node totals.")
        case Code.CHIP_IDS_UNKNOWN:
            return _("The cluster does not report which chips are free, so the forecast counts them and ignores rings.")
        case Code.RESERVATION_AHEAD:
            return _reservation_ahead(details)
        case Code.PROMISE_BROKEN:
            return broken_promise_message(details)
        case Code.NO_GANGS:
            return _("This type's scheduler places pods one by one, so it cannot start several nodes together.")
        case Code.QUOTA_TOO_SMALL:
            return _("Distributed jobs need a quota of at least %(needed)s; yours is %(limit)s.") % {
                "needed": format_devices(details["needed"], details["kind"]),
                "limit": details["limit"],
            }
        case Code.NO_DEVICES:
            return _("Distributed jobs need nodes with devices, and this type has none.")


def _reservation_ahead(details: Details) -> str:
    times = {name: format_moment(details[name]) for name in ("startsAt", "endsAt") if details[name]}
    if details["endsAt"]:
        window = _("Nodes for this job are reserved from %(startsAt)s to %(endsAt)s: %(name)s.")
    else:
        window = _("Nodes for this job are reserved from %(startsAt)s: %(name)s.")
    message = _("%(window)s Berth does not stop the job then, but an administrator may, so save its work in time.")
    return message % {"window": window % {**details, **times}}


def _amounts(details: Details, *names: str) -> dict[str, str]:
    return {name: format_resource(details["resource"], details[name], details["kind"]) for name in names}


def _over_quota(details: Details) -> str:
    numbers = _amounts(details, "asked", "limit")
    if details.get("surcharged"):
        return _("The job's CPU and memory count as %(asked)s, more than the quota of %(limit)s.") % numbers
    if details["scope"] == "member" and details.get("toAnyone"):
        return _("The job asks for %(asked)s, more than its owner's quota of %(limit)s.") % numbers
    if details["scope"] == "member":
        return _("The job asks for %(asked)s, more than your quota of %(limit)s.") % numbers
    return _("The job asks for %(asked)s, more than the project's limit of %(limit)s.") % numbers


def _quota_in_use(details: Details) -> str:
    numbers = _amounts(details, "asked", "limit", "used")
    if details["resource"] == "jobs" and details["scope"] == "member":
        return _("Each member may run %(limit)s at once.") % numbers
    if details["resource"] == "jobs":
        return _("The project has reached its limit of %(limit)s.") % numbers
    if details["scope"] == "member" and details.get("toAnyone"):
        return _("Its owner's other jobs hold %(used)s of a quota of %(limit)s, and it needs %(asked)s.") % numbers
    if details["scope"] == "member":
        return _("Your other jobs hold %(used)s of your quota of %(limit)s, and this one needs %(asked)s.") % numbers
    return _("The project's jobs hold %(used)s of its limit of %(limit)s, and this one needs %(asked)s.") % numbers


def _share_not_offered(details: Details) -> str:
    match details["fault"]:
        case "not_shared":
            return _("The cards of this type cannot be shared. Leave out the share.")
        case "card_unknown":
            return _("Berth knows no card of this type yet, so it cannot work out a share.")
        case "cores":
            return _("A share takes from %(least)s to 100 %% of each card's cores.") % details
    return _("A share takes at least %(least)s of each card's memory.") % {"least": format_mebibytes(details["least"])}


def _size_not_offered(details: Details) -> str:
    if details["cause"] == "share":
        return _share_not_offered(details)
    offered = details.get("offered", [])
    counts = f"0–{offered[-1]}" if len(offered) > 3 and offered[-1] == len(offered) - 1 else format_list(offered)
    asked = format_devices(details["devicesPerNode"], details["kind"])
    match details["cause"]:
        case "one_node":
            return _("A regular job runs on one node. Make it a distributed job to use more.")
        case "plugin":
            return _("This type's plugin gives such a share of at most %(most)s on a node.") % {
                "most": format_devices(details["most"], details["kind"])
            }
        case "no_nodes":
            return _("The cluster has no nodes of this type.")
        case "count":
            return _("A regular job cannot take %(asked)s. On offer: %(counts)s.") % {"asked": asked, "counts": counts}
        case "count_per_node" if "wholeNodes" in details:
            message = _(
                "On this device type, a job on several nodes takes whole nodes, and so cannot take %(asked)s on each. "
                "Ask for %(nodes)s × %(whole)s instead. To allow parts of nodes, an administrator can choose the rule "
                "flexible."
            )
            return message % {"asked": asked, "nodes": details["wholeNodes"], "whole": offered[0]}
        case "count_per_node":
            message = _("A distributed job cannot take %(asked)s on each node. On offer: %(counts)s.")
            return message % {"asked": asked, "counts": counts}
        case "nodes":
            message = _("With %(asked)s on each node, a job can have at most %(most)s.")
            return message % {"asked": asked, "most": format_nodes(details["maxNodes"])}
    return planner_message(Code(details["cause"]), details)


def _never_fits(details: Details) -> str:
    counts = {"wanted": format_nodes(details["nodes"]), "found": details["found"]}
    if details["resource"] == "nodes":
        return _("The cluster has no nodes of this type.")
    if details["resource"] == "card":
        sizes = {name: format_mebibytes(details[name]) for name in ("asked", "largest")}
        return _("The share asks for %(asked)s of each card, and a card has %(largest)s.") % sizes
    if details["resource"] == "together":
        message = _("The job needs %(wanted)s with its devices, CPU and memory together; this type has %(found)s.")
        return message % counts
    if details["resource"] == "placement":
        message = _("The job needs %(wanted)s. Its node labels, avoided nodes and topology leave %(found)s that fit.")
        return message % counts
    if details["resource"] == "servers":
        message = _("The nodes of this type cannot hold the parameter servers (%(servers)s, one to a node) as well.")
        return message % details
    numbers = _amounts(details, "asked", "largest")
    if not details["found"]:
        return _("No node of this type has %(asked)s. The largest has %(largest)s.") % numbers
    return _("The job needs %(wanted)s with %(asked)s each, and this type has only %(found)s.") % (counts | numbers)


def _devices_busy(details: Details) -> str:
    numbers = {**details, "asked": format_devices(details["devicesPerNode"], details["kind"])}
    if "cores" in details:
        return _shares_busy(numbers)
    if details.get("ring", 0) >= details["devicesPerNode"] > 0:
        return _("Enough chips are free, but %(asked)s must lie in one ring of %(ring)s.") % numbers
    if "ring" in details:
        return _("Enough chips are free, but %(asked)s must lie evenly in rings of %(ring)s.") % numbers
    if "within" in details and details["found"]:
        message = _("No one %(within)s has %(nodes)s nodes with %(asked)s free. The best has %(found)s.")
        return message % numbers
    if not details["found"]:
        return _("No suitable node has %(asked)s free. The most on one is %(mostFree)s.") % numbers
    message = ngettext(
        "Only %(found)s of the %(nodes)s nodes needed has %(asked)s free.",
        "Only %(found)s of the %(nodes)s nodes needed have %(asked)s free.",
        details["found"],
    )
    return message % numbers


def _shares_busy(details: Details) -> str:
    numbers = {
        **details,
        "memory": format_mebibytes(details["cardMemory"]),
        "most": format_mebibytes(details["mostCardMemory"]),
    }
    if details["found"]:
        message = _("%(nodes)s nodes need %(asked)s with %(cores)s %% and %(memory)s free on each; only %(found)s fit.")
    elif details["mostCardMemory"] < details["cardMemory"]:
        message = _("No card has %(memory)s free. The most on one is %(most)s.")
    else:
        message = _("No suitable node has %(asked)s with %(cores)s %% of the cores and %(memory)s free on each.")
    return message % numbers


def _cpu_or_memory_busy(details: Details) -> str:
    if details["resource"] == "servers":
        return _("The workers fit, but there is room for only %(found)s of %(servers)s parameter servers.") % details
    numbers = {**_amounts(details, "asked", "mostFree"), "short": details["short"]}
    if details["resource"] == "pods":
        message = ngettext(
            "%(short)s otherwise suitable node runs as many pods as it may.",
            "%(short)s otherwise suitable nodes run as many pods as they may.",
            details["short"],
        )
    else:
        message = ngettext(
            "The job needs %(asked)s on a node. %(short)s otherwise suitable node has %(mostFree)s free.",
            "The job needs %(asked)s on a node. %(short)s otherwise suitable nodes have at most %(mostFree)s free.",
            details["short"],
        )
    return message % numbers


def _nodes_unavailable(details: Details) -> str:
    phrases = {
        "cordoned": _("%(count)s cordoned"),
        "drained": _("%(count)s drained"),
        "device_fault": _("%(count)s with a device fault"),
        "failing_starts": _("%(count)s on which jobs keep failing"),
        "not_ready": _("%(count)s not ready"),
        "tainted": _("%(count)s tainted"),
        "unhealthy": _("%(count)s with unhealthy devices"),
        "unreadable": _("%(count)s unreadable"),
    }
    causes = format_list(phrases[cause] % {"count": count} for cause, count in details["causes"].items())
    message = ngettext(
        "%(count)s node that could run the job is unavailable: %(causes)s.",
        "%(count)s nodes that could run the job are unavailable: %(causes)s.",
        details["unavailable"],
    )
    return message % {"count": details["unavailable"], "causes": causes}


def _jobs_ahead(details: Details) -> str:
    match Ahead(details["where"]):
        case Ahead.STARTING:
            return _("Jobs ahead of it in the queue are about to take what is free.")
        case Ahead.RESERVED_NODES:
            return _("What is idle is kept for a job that is due to start before it.")
        case Ahead.RESERVED_QUOTA:
            return _("The quota that is left is kept for a job that is due to start before it.")
        case Ahead.UNBOUND:
            return _("Volcano has yet to place %(jobs)s admitted jobs. More follow as it catches up.") % details
        case Ahead.EXTERNAL:
            message = ngettext(
                "%(jobs)s job from outside Berth waits in Volcano, which lets no more in until it has room.",
                "%(jobs)s jobs from outside Berth wait in Volcano, which lets no more in until they have room.",
                details["jobs"],
            )
            return message % details


def basis_message(basis: Basis) -> str:
    match basis:
        case Basis.ROOM_NOW:
            return _("There is room for it now.")
        case Basis.TIME_LIMITS:
            return _("Based on the time limits of the jobs before it. It may be sooner, or later if others go first.")
        case Basis.PAST_RUNS:
            return _("Based on how long earlier jobs took, so it may be sooner or later.")
        case Basis.PROJECT_DEFAULTS:
            return _("Based on a project's default run time, so it is only a rough guide.")
        case Basis.RESERVATION_ENDS:
            return _("Based on when a reservation ends.")
        case Basis.GRACE_PERIOD:
            return _("Based on the time that the preempted jobs have to stop.")
        case Basis.RUN_TIMES_UNKNOWN:
            return _("Jobs before it have no time limit, and nothing tells how long they will run.")
        case Basis.BLOCKED_FROM_OUTSIDE:
            return _("Work from outside Berth is in its way, and Berth cannot know when that ends.")
        case Basis.AWAITS_NODES:
            return _("It needs nodes that are unavailable or reserved, and Berth cannot know for how long.")
        case Basis.AWAITS_BUDGET:
            return _("It waits until the budget is renewed or raised, or running jobs return what they did not use.")
        case Basis.TOO_FAR_BACK:
            return _("It is further back in the queue than Berth looks ahead.")
        case Basis.NOT_ELIGIBLE:
            return _("It is not eligible to start yet.")
