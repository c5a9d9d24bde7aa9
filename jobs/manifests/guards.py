"""Keeps a container from seeing devices that its pod did not ask for."""

# For each vendor's runtime, the value that gives no device.
_GUARDS = (
    ("nvidia.com", "NVIDIA_VISIBLE_DEVICES", "void"),
    ("amd.com", "AMD_VISIBLE_DEVICES", "none"),
    ("huawei.com", "ASCEND_VISIBLE_DEVICES", ""),
)


def device_guards(resource: str) -> dict[str, str]:
    """An image that sets NVIDIA_VISIBLE_DEVICES=all sees every card unless its container is given some or this."""
    return {name: nothing for vendor, name, nothing in _GUARDS if not resource.partition("/")[0].endswith(vendor)}
