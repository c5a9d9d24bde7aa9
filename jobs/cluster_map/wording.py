from django.utils.translation import gettext as _

from core import units
from jobs.cluster_map.devices import CARD_MEMORY
from planning.snapshot import CPU, MEMORY, PODS, Amounts


def stranded_message(left: Amounts, needs: Amounts) -> str:
    """`left` is what the node still has of each resource that it is short of."""
    return " ".join(_shortage(resource, amount, needs[resource]) for resource, amount in left.items())


def _shortage(resource: str, left: int, needed: int) -> str:
    amounts = {"left": units.format_resource(resource, left), "needed": units.format_resource(resource, needed)}
    if resource in (CPU, MEMORY):
        return _("The node has %(left)s left, and a job gets %(needed)s for each device by default.") % amounts
    if resource == CARD_MEMORY:
        return _("A card here has %(left)s and the type's have %(needed)s, so it takes only shares.") % amounts
    if resource == PODS:
        return _("The node has no pod slot left.")
    return _("The node has %(left)s left, and a job needs %(needed)s.") % amounts
