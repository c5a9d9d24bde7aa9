"""The ValidatingAdmissionPolicy that keeps other people's pods in a project's namespace to its device types."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable

from kube import labels
from quotas.mirrors.objects import Raw
from resources.models import DeviceType

_CONTAINERS = "object.spec.containers + (has(object.spec.initContainers) ? object.spec.initContainers : [])"
_SELECTOR = "has(object.spec.nodeSelector) ? object.spec.nodeSelector : {}"


def policy_name(installation: str, project: int) -> str:
    return f"berth-{installation}-{project}"


def policy_spec(installation: str, namespace: str, types: Iterable[DeviceType], open_types: Collection[str]) -> Raw:
    """Every default is written out, so that it equals what the API server stores."""
    allowed: defaultdict[str, list[DeviceType]] = defaultdict(list)
    extras = set()
    for each in types:
        is_open = each.name in open_types
        extras |= set(each.extra_resources) if is_open else set()
        for resource in each.dialect.resources if each.dialect else {each.resource} - {""}:
            allowed[resource] += [each] if is_open else []
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"], "scope": "*"}
    others = {"key": labels.INSTALLATION, "operator": "NotIn", "values": [installation]}
    validations = [_validation(resource, allowed[resource]) for resource in sorted(allowed.keys() - extras)]
    return {
        "failurePolicy": "Fail",
        "matchConstraints": {
            "matchPolicy": "Equivalent",
            "namespaceSelector": {
                "matchLabels": {labels.INSTALLATION: installation, "kubernetes.io/metadata.name": namespace}
            },
            # By a selector, so that no fault in an expression can refuse one of Berth's own pods.
            "objectSelector": {"matchExpressions": [others]},
            "resourceRules": [rule],
        },
        "variables": [{"name": "containers", "expression": _CONTAINERS}, {"name": "selector", "expression": _SELECTOR}],
        "validations": validations or [{"expression": "true"}],
    }


def binding_spec(name: str) -> Raw:
    return {"policyName": name, "validationActions": ["Deny"]}


def _validation(resource: str, types: list[DeviceType]) -> Raw:
    """Kubernetes wants a limit for every device that is asked for, so requests need no look."""
    name = json.dumps(resource)
    asks = (
        "variables.containers.exists(c, has(c.resources) && has(c.resources.limits)"
        f" && {name} in c.resources.limits && string(c.resources.limits[{name}]) != '0')"
    )
    selectors = [",".join(f"{key}={value}" for key, value in sorted(each.node_selector.items())) for each in types]
    message = f"A pod that asks for {resource} here needs one of these node selectors: {'; '.join(selectors)}"
    return {
        "expression": " || ".join([f"!{asks}", *map(_selects, types)]),
        "message": message if types else f"No device type with {resource} is open to this project.",
        "reason": "Forbidden",
    }


def _selects(device_type: DeviceType) -> str:
    pairs = [(json.dumps(key), json.dumps(value)) for key, value in sorted(device_type.node_selector.items())]
    terms = [f"{key} in variables.selector && variables.selector[{key}] == {value}" for key, value in pairs]
    return f"({' && '.join(terms) or 'true'})"
