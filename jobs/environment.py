"""The environment variables that Berth sets, and those that a user may not."""

import re

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

# Container runtimes hand out the devices that these name, whatever the pod asked for.
_DEVICE_GRANTING = (
    r"(NVIDIA|AMD|ASCEND|CAMBRICON|HABANA|DCU|HYGON)_VISIBLE_DEVICES"
    r"|NVIDIA_(MIG_\w+|IMEX_CHANNELS)|ASCEND_RUNTIME_OPTIONS|CUDA_DISABLE_CONTROL"
)
# For each vendor's runtime, the value that gives no device.
_GUARDS = (
    ("nvidia.com", "NVIDIA_VISIBLE_DEVICES", "void"),
    ("amd.com", "AMD_VISIBLE_DEVICES", "none"),
    ("huawei.com", "ASCEND_VISIBLE_DEVICES", ""),
)


def validate_variable_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,254}", name):
        raise ValidationError(_("A name has letters, digits and underscores, and does not begin with a digit."))
    if re.fullmatch(_DEVICE_GRANTING, name):
        raise ValidationError(_("This variable decides which devices a job sees, so only Berth may set it."))
    if name.startswith("BERTH_"):
        raise ValidationError(_("Names that begin with BERTH_ are set by Berth."))


def device_guards(resource: str) -> dict[str, str]:
    """An image that sets NVIDIA_VISIBLE_DEVICES=all sees every card unless its container is given some or this."""
    return {name: nothing for vendor, name, nothing in _GUARDS if not resource.partition("/")[0].endswith(vendor)}
