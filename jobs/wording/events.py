"""Sentences for a job's timeline."""

from collections.abc import Mapping
from typing import Any

from django.utils.translation import gettext as _

from core.units import format_list
from jobs.codes import EventCode
from jobs.states import State


def event_sentence(code: EventCode, details: Mapping[str, Any]) -> str:
    match code:
        case EventCode.SUBMITTED:
            return _("Submitted by %(by)s.") % details
        case EventCode.CORRECTED:
            return _("Corrected by %(by)s: %(fields)s.") % {**details, "fields": format_list(details["fields"])}
        case EventCode.RELEASED:
            return _("Released by %(by)s.") % details
        case EventCode.PRIORITY_SET:
            return _("Given priority %(priority)s by %(by)s.") % details
        case EventCode.DEPENDENCIES_MET:
            return _("Its dependencies are met.")
        case EventCode.OVERFLOWED:
            return _("Sent to the cluster %(cluster)s, because its home could not start it.") % details
        case EventCode.RETURNED:
            return _("Sent back to its home cluster, %(cluster)s.") % details
        case EventCode.ADMITTED:
            return _("Admitted as attempt %(attempt)s.") % details
        case EventCode.PLACED:
            return _("Volcano placed every worker.")
        case EventCode.STARTED:
            return _("Every worker started.")
        case EventCode.NODE_ANSWERS:
            return _("The job's nodes all answer again.")
        case EventCode.REQUEUED:
            return _("Back in the queue, at its old place.")
        case EventCode.FINISHED:
            return _("Ended: %(state)s.") % {"state": State(details["state"]).label}
