"""Sentences for what an estimated start rests on."""

from django.utils.translation import gettext as _

from planning.reasons import Basis


def basis_sentence(basis: Basis) -> str:
    match basis:
        case Basis.ROOM_NOW:
            return _("There is room for it now.")
        case Basis.TIME_LIMITS:
            return _("Based on the time limits of the jobs before it. It starts sooner if they end early.")
        case Basis.PAST_RUNS:
            return _("Based on how long earlier jobs took, so it may be sooner or later.")
        case Basis.PROJECT_DEFAULTS:
            return _("Based on a project's default run time, so it is only a rough guide.")
        case Basis.RESERVATION_ENDS:
            return _("That is when a reservation ends.")
        case Basis.GRACE_PERIOD:
            return _("That is when the jobs that make way for it have had their time to stop.")
        case Basis.RUN_TIMES_UNKNOWN:
            return _("Jobs before it have no time limit, and nothing tells how long they will run.")
        case Basis.BLOCKED_FROM_OUTSIDE:
            return _("Work from outside Berth is in its way, and Berth cannot know when that ends.")
        case Basis.AWAITS_NODES:
            return _("It needs nodes that are unavailable or reserved, and Berth cannot know for how long.")
        case Basis.TOO_FAR_BACK:
            return _("It is further back in the queue than Berth looks ahead.")
        case Basis.NOT_IN_LINE:
            return _("It is not in line for nodes yet.")
