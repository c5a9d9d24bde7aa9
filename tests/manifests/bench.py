"""Builds manifests and hands them to a cluster directly, without Berth's admission and tracking."""

import base64
import time

from jobs.manifests import CONTAINER, build_manifest, pod_names, secret_name
from jobs.models import Job, Volume
from jobs.policy import load_effective_policy
from planning.cluster_state import Placement
from planning.free_resources import PodAssignment, Role
from planning.quota import Charge
from resources.models import DeviceType
from resources.snapshot import load_inventory, load_inventory_snapshot
from tests.support.cluster_objects import GPU, node
from tests.support.lab import QUEUES, object_path

NODES = "abc"
NAMESPACE = "berth-vision"
CORE = f"/api/v1/namespaces/{NAMESPACE}"
SMALL = {"cpu": 1000, "memory": 2**30, "pods": 1}


class Bench:
    """Nodes a and b are in rack r1, c in r2. Workers are planned from a onwards, parameter servers from c back."""

    def __init__(self, lab, runtime=None):
        self.lab, self.api, self.runtime = lab, lab.api, runtime
        racks = {"a": "r1", "b": "r1", "c": "r2"}
        lab.load(*(node(name, labels={"rack": racks[name]}) for name in NODES), rule="flexible")
        if runtime:
            lab.runtime.start = runtime.start
        self._last_id = 0

    def manifest(self, command="true", *, nodes=1, devices=0, binding=True, planned=True, extra=None, **fields):
        self._last_id += 1
        job = Job(
            **{"pk": self._last_id, "user": self.lab.user(), "name": "test", "image": "busybox", **fields},
            project=self.lab.project,
            cluster=self.lab.cluster,
            device_type=DeviceType.objects.get(name="T4"),
            nodes=nodes,
            devices_per_node=devices,
            command=command,
        )
        needs = SMALL | ({GPU: devices} if devices else {}) | (extra or {})
        holds = [
            PodAssignment(NODES[-1 - i] if planned else "", SMALL, Role.SERVER) for i in range(job.parameter_servers)
        ]
        holds += [PodAssignment(NODES[i] if planned else "", needs) for i in range(nodes)]
        inventory = load_inventory_snapshot(load_inventory(self.lab.cluster))
        return build_manifest(
            job, 1, Placement(tuple(holds), Charge(0, 0, 0)), inventory, load_effective_policy(job), binding
        )

    def grant(self, name="data", **fields):
        source = {} if "kind" in fields else {"claim": name}
        Volume.objects.create(project=self.lab.project, name=name, mount_path=f"/{name}", **source, **fields)
        if source:
            self._prepare()
            spec = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
            self.api.ensure(f"{CORE}/persistentvolumeclaims", _object("PersistentVolumeClaim", name, spec=spec))

    def create(self, manifest, secret_values=None):
        self._prepare()
        if secret_values:
            data = {key: base64.b64encode(value.encode()).decode() for key, value in secret_values.items()}
            self.api.post(f"{CORE}/secrets", _object("Secret", secret_name(manifest["metadata"]["name"]), data=data))
        jobs = f"/apis/batch.volcano.sh/v1alpha1/namespaces/{NAMESPACE}/jobs"
        self.api.post(f"{jobs}?fieldValidation=Strict", manifest)
        return Run(self, manifest)

    def start(self, command, *, secret_values=None, **fields):
        return self.create(self.manifest(command, **fields), secret_values)

    def run(self, command, **fields):
        return self.start(command, **fields).finish()

    def _prepare(self):
        self.api.ensure("/api/v1/namespaces", _object("Namespace", NAMESPACE))
        queue = _object("Queue", NAMESPACE, spec={"weight": 1}) | {"apiVersion": "scheduling.volcano.sh/v1beta1"}
        self.api.ensure(QUEUES, queue)
        self.lab.controllers.settle()


class Run:
    def __init__(self, bench, manifest):
        self.bench, self.manifest, self.names = bench, manifest, pod_names(manifest)

    @property
    def phase(self):
        return self.bench.api.find(object_path(self.manifest)).get("status", {}).get("state", {}).get("phase")

    def pods(self):
        return [self.bench.api.find(f"{CORE}/pods/{name}") for name in self.names]

    def process(self, index=0, container=CONTAINER):
        return self.bench.runtime.processes.get((self.names[index], container))

    def log(self, index=0, container=CONTAINER):
        process = self.process(index, container)
        return process.text if process else ""

    def exit_code(self, index=0):
        return self.process(index).outcome().exit_code

    def until(self, condition, seconds=60):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, (self.phase, self.bench.runtime and self.logs())
            self.bench.lab.controllers.settle()
            time.sleep(0.03)
        return self

    def finish(self):
        return self.until(lambda: self.phase in ("Completed", "Failed", "Terminated"))

    def logs(self):
        return [self.log(index) for index in range(len(self.names))]


def _object(kind, name, **fields):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **fields}
