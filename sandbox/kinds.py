"""The kinds of object that the sandbox knows, and where they live in the API."""

from dataclasses import dataclass

from sandbox.objects import Json, get_name, get_namespace


@dataclass(frozen=True)
class Kind:
    name: str
    plural: str
    api_version: str = "v1"
    namespaced: bool = True
    # With a status subresource, writes to the object itself cannot change its status.
    split_status: bool = True

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def qualified(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural

    @property
    def root(self) -> str:
        return f"/apis/{self.api_version}" if self.group else "/api/v1"

    def path(self, namespace: str = "", name: str = "") -> str:
        scope = f"/namespaces/{namespace}" if namespace else ""
        return f"{self.root}{scope}/{self.plural}" + (f"/{name}" if name else "")

    def path_of(self, item: Json) -> str:
        return self.path(get_namespace(item), get_name(item))


NAMESPACE = Kind("Namespace", "namespaces", namespaced=False)
NODE = Kind("Node", "nodes", namespaced=False)
POD = Kind("Pod", "pods")
EVENT = Kind("Event", "events", split_status=False)
SECRET = Kind("Secret", "secrets", split_status=False)
CONFIG_MAP = Kind("ConfigMap", "configmaps", split_status=False)
SERVICE = Kind("Service", "services")
CLAIM = Kind("PersistentVolumeClaim", "persistentvolumeclaims")
RESOURCE_QUOTA = Kind("ResourceQuota", "resourcequotas")
LIMIT_RANGE = Kind("LimitRange", "limitranges", split_status=False)
RUNTIME_CLASS = Kind("RuntimeClass", "runtimeclasses", "node.k8s.io/v1", namespaced=False, split_status=False)
PRIORITY_CLASS = Kind("PriorityClass", "priorityclasses", "scheduling.k8s.io/v1", namespaced=False, split_status=False)
JOB = Kind("Job", "jobs", "batch.volcano.sh/v1alpha1")
POD_GROUP = Kind("PodGroup", "podgroups", "scheduling.volcano.sh/v1beta1", split_status=False)
QUEUE = Kind("Queue", "queues", "scheduling.volcano.sh/v1beta1", namespaced=False)
# These two kinds are only stored. Nothing evaluates their expressions.
_ADMISSION = "admissionregistration.k8s.io/v1"
POLICY = Kind("ValidatingAdmissionPolicy", "validatingadmissionpolicies", _ADMISSION, namespaced=False)
POLICY_BINDING = Kind(
    "ValidatingAdmissionPolicyBinding",
    "validatingadmissionpolicybindings",
    _ADMISSION,
    namespaced=False,
    split_status=False,
)

# Each kind comes after those that it may refer to, which is the order for loading them.
KINDS = (
    NAMESPACE,
    NODE,
    QUEUE,
    SECRET,
    CONFIG_MAP,
    SERVICE,
    CLAIM,
    RUNTIME_CLASS,
    PRIORITY_CLASS,
    POD_GROUP,
    POD,
    RESOURCE_QUOTA,
    LIMIT_RANGE,
    JOB,
    EVENT,
    POLICY,
    POLICY_BINDING,
)
