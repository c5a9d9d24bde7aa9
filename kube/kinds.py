"""The kinds of object that Berth reads or writes, and where the API serves them."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar
from urllib.parse import quote

from kube import objects

T = TypeVar("T")


@dataclass(frozen=True)
class Kind(Generic[T]):
    group: str
    plural: str
    struct: type[T]  # The API's replies are decoded into this type.

    def path(self, namespace: str = "", name: str = "") -> str:
        scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
        item = f"/{quote(name, safe='')}" if name else ""
        return f"{self.group}{scope}/{self.plural}{item}"

    def untyped(self) -> "Kind[dict[str, Any]]":
        """Returns the same kind, read with all its fields, so that writing an object back drops none."""
        return Kind(self.group, self.plural, dict[str, Any])


_CORE = "/api/v1"
_SCHEDULING = "/apis/scheduling.volcano.sh/v1beta1"
_ADMISSION = "/apis/admissionregistration.k8s.io/v1"

NODES = Kind(_CORE, "nodes", objects.Node)
PODS = Kind(_CORE, "pods", objects.Pod)
NAMESPACES = Kind(_CORE, "namespaces", objects.Named)
SECRETS = Kind(_CORE, "secrets", objects.Named)
CONFIG_MAPS = Kind(_CORE, "configmaps", objects.Named)
DEVICE_INFOS = Kind(_CORE, "configmaps", objects.DeviceInfoMap)
RESOURCE_QUOTAS = Kind(_CORE, "resourcequotas", objects.ResourceQuota)
LIMIT_RANGES = Kind(_CORE, "limitranges", objects.LimitRange)
RUNTIME_CLASSES = Kind("/apis/node.k8s.io/v1", "runtimeclasses", objects.RuntimeClass)
PRIORITY_CLASSES = Kind("/apis/scheduling.k8s.io/v1", "priorityclasses", objects.PriorityClass)
CLAIMS = Kind(_CORE, "persistentvolumeclaims", objects.Named)
EVENTS = Kind(_CORE, "events", objects.Event)
JOBS = Kind("/apis/batch.volcano.sh/v1alpha1", "jobs", objects.VolcanoJob)
POD_GROUPS = Kind(_SCHEDULING, "podgroups", objects.PodGroup)
QUEUES = Kind(_SCHEDULING, "queues", objects.Queue)
VALIDATING_ADMISSION_POLICIES = Kind(_ADMISSION, "validatingadmissionpolicies", objects.Named)
VALIDATING_ADMISSION_POLICY_BINDINGS = Kind(_ADMISSION, "validatingadmissionpolicybindings", objects.Named)
