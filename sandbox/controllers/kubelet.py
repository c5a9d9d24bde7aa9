"""Fakes one kubelet for all nodes. It hands containers to a runtime, and never runs anything itself."""

import base64
import re
import ssl
import time
from collections import Counter
from functools import partial

from sandbox.amounts import allocatable, format_quantity, pod_demand
from sandbox.client import Api
from sandbox.controllers.base import Controller
from sandbox.controllers.log_server import answer_log_request
from sandbox.controllers.pods import Container, PodRun
from sandbox.kinds import CLAIM, CONFIG_MAP, NODE, POD, SECRET, Kind
from sandbox.loopback import HOST, LoopbackServer
from sandbox.objects import (
    LOADED_ANNOTATION,
    Json,
    dig,
    get_annotations,
    get_condition,
    get_key,
    get_labels,
    get_name,
    get_namespace,
    get_node_name,
    get_uid,
    is_finished,
    is_terminating,
    parse_timestamp,
)
from sandbox.runtime import Launch, Outcome, Runtime

MISSING_IMAGE = "no-such-image"
KILLED = Outcome(137)
REFERENCE = re.compile(r"\$\$|\$\(([^)]*)\)")
MAP_FIELD = re.compile(r"metadata\.(labels|annotations)\['(.*)'\]")
VOLUME_SOURCES = (
    ("secret", "secretName", SECRET),
    ("configMap", "name", CONFIG_MAP),
    ("persistentVolumeClaim", "claimName", CLAIM),
)


class Kubelet(Controller):
    """`pause_seconds` is how long a pod takes to start and to stop. Even at 0, each takes a step of its own."""

    component = "kubelet"

    def __init__(
        self, api: Api, runtime: Runtime, *, tls: ssl.SSLContext | None = None, pause_seconds: float = 0
    ) -> None:
        super().__init__(api)
        self.runtime = runtime
        self.pause_seconds = pause_seconds
        self._tls = tls
        self._runs: dict[tuple[str, str], PodRun] = {}
        self._ready_nodes: set[str] = set()
        self._bound: list[Json] = []  # These are all the bound pods, as this step listed them.
        self._log_server: LoopbackServer | None = None

    def start(self) -> None:
        self._log_server = LoopbackServer(partial(answer_log_request, self._runs), tls=self._tls)
        self._log_server.start()

    def stop(self) -> None:
        for run in list(self._runs.values()):
            run.stop()
        if self._log_server:
            self._log_server.stop()

    def rotate_logs(self) -> None:
        """Begins a new log file for every container. Only a reader that already follows a log gets its older lines."""
        for run in list(self._runs.values()):
            run.rotate_logs()

    def is_due(self) -> bool:
        runs = [run for run in self._runs.values() if get_node_name(run.pod) in self._ready_nodes]
        return super().is_due() or any(container.has_just_exited() for run in runs for container in run.containers)

    def reconcile(self) -> None:
        pods = self.api.list(f"{POD.path()}?fieldSelector=spec.nodeName!%3D")
        present = set(map(get_uid, pods))
        for key in [key for key, run in self._runs.items() if get_uid(run.pod) not in present]:
            self._runs.pop(key).stop()
        self._bound, pods = pods, list(filter(_is_managed, pods))
        self._stop_ended_by_tests()
        nodes = {get_name(node): node for node in self.api.list(NODE.path())} if pods else {}
        self._ready_nodes = {
            name for name, node in nodes.items() if get_condition(node, "Ready").get("status") == "True"
        }
        for name in self._ready_nodes.intersection(map(get_node_name, pods)):
            with self.isolated(nodes[name]):
                self._advertise(nodes[name])
        for pod in pods:
            if get_node_name(pod) in self._ready_nodes:
                with self.isolated(pod):
                    self._sync_pod(pod, nodes[get_node_name(pod)])

    def _stop_ended_by_tests(self) -> None:
        """A test may take over a pod's status. A container that the status calls terminated must end its log."""
        for pod in self._bound:
            if not _is_managed(pod) and (run := self._runs.get(get_key(pod))):
                ended = {
                    each["name"] for each in dig(pod, "status.containerStatuses", []) if dig(each, "state.terminated")
                }
                for container in run.containers:
                    if container.name in ended or is_finished(pod):
                        container.stop()
                    container.poll()

    def _advertise(self, node: Json) -> None:
        """Tells the API server where to ask for this node's logs."""
        if self._log_server is None:
            return
        status = {
            "addresses": [{"type": "InternalIP", "address": HOST}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self._log_server.port}},
        }
        if any(node["status"].get(field) != value for field, value in status.items()):
            self.api.patch(f"{NODE.path_of(node)}/status", {"status": status})

    def _sync_pod(self, pod: Json, node: Json) -> None:
        if LOADED_ANNOTATION in get_annotations(pod):
            self.remove(POD, pod, gracePeriodSeconds=0)
            return
        key = get_key(pod)
        if key not in self._runs:
            if refusal := self._admission_failure(pod, node):
                self.api.patch(f"{POD.path_of(pod)}/status", {"status": refusal})
                return
            self._runs[key] = self._adopt(pod)
        run = self._runs[key]
        run.pod = pod
        if is_finished(pod):  # Another client may have written that status.
            run.stop()
            for container in run.containers:
                container.poll()
        else:
            self._advance(run)
            self._probe(run)
            self._write_status(run)
        if is_terminating(pod) and is_finished(run.pod):
            self.remove(POD, pod, gracePeriodSeconds=0)

    def _admission_failure(self, pod: Json, node: Json) -> Json | None:
        """Returns the status of a new pod for which the node has no room. That status lists no containers."""
        if dig(pod, "status.startTime") or is_finished(pod):
            return None
        size, demand, used = allocatable(node), pod_demand(pod["spec"]), Counter[str]()
        for other in self._bound:
            accepted = get_key(other) in self._runs or LOADED_ANNOTATION in get_annotations(other)
            if accepted and get_node_name(other) == get_name(node) and not is_finished(other):
                used.update(pod_demand(other["spec"]))
        # A real kubelet also ignores resources that the node does not advertise.
        for name in sorted(demand.keys() & size.keys()):
            if demand[name] and used[name] + demand[name] > size[name]:
                asked, taken, capacity = (format_quantity(each[name]) for each in (demand, used, size))
                lack = (
                    f"Node didn't have enough resource: {name}, requested: {asked}, used: {taken}, capacity: {capacity}"
                )
                return {"phase": "Failed", "reason": f"OutOf{name}", "message": f"Pod was rejected: {lack}"}
        return None

    def _probe(self, run: PodRun) -> None:
        """Assumes that a startup probe is Berth's, which passes once every pod of the job has started."""
        if probing := [container for container in run.main if container.is_running and not container.passed_probe]:
            owners = dig(run.pod, "metadata.ownerReferences")
            peers = [pod for pod in self._bound if owners and dig(pod, "metadata.ownerReferences") == owners]
            runs = [self._runs.get(get_key(pod)) for pod in peers]
            for container in probing:
                container.passed_probe = all(each and each.phase() != "Pending" for each in runs)

    def _adopt(self, pod: Json) -> PodRun:
        run = PodRun(pod)
        reported = [*dig(pod, "status.initContainerStatuses", []), *dig(pod, "status.containerStatuses", [])]
        statuses = {status["name"]: status for status in reported}
        for container in run.containers:
            if container.restore(statuses.get(container.name, {})):
                self._launch(run, container, environment(self.api, pod, container.spec, lenient=True))
        return run

    def _advance(self, run: PodRun) -> None:
        now = time.time()
        if deadline := run.pod["spec"].get("activeDeadlineSeconds"):
            run.past_deadline = self._reached(run.accepted_at + deadline)
        if run.stopping_since is None and (is_terminating(run.pod) or run.past_deadline):
            run.stopping_since = now
            self.requeue_at(now + self.pause_seconds)
            return
        if run.stopping_since is not None:
            self._terminate(run, run.stopping_since)
            return
        for container in run.containers:
            container.poll()
        if run.announced and self._reached(run.accepted_at + self.pause_seconds) and self._mount(run):
            for container in run.startable():
                if self._reached(container.retry_at):
                    self._start(run, container)
        run.announced = True

    def _reached(self, moment: float) -> bool:
        if time.time() < moment:
            self.requeue_at(moment)
            return False
        return True

    def _terminate(self, run: PodRun, since: float) -> None:
        if self._reached(since + self.pause_seconds):
            run.stop()
        grace_ends = dig(run.pod, "metadata.deletionTimestamp")
        for container in run.containers:
            container.poll()
            if container.is_running and grace_ends and self._reached(parse_timestamp(grace_ends)):
                container.stop()
                container.end(KILLED)

    def _mount(self, run: PodRun) -> bool:
        if not run.mounted:
            if problem := mount_problem(self.api, run.pod):
                self.record(POD, run.pod, "FailedMount", problem, warning=True)
            run.mounted = not problem
        return run.mounted

    def _start(self, run: PodRun, container: Container) -> None:
        if MISSING_IMAGE in container.spec["image"]:
            self._fail_to_pull(run, container)
            return
        try:
            env = environment(self.api, run.pod, container.spec)
        except ConfigError as error:
            container.waiting = {"reason": "CreateContainerConfigError", "message": str(error)}
            self.record(POD, run.pod, "Failed", f"Error: {error}", warning=True)
            return
        container.started_at = time.time()
        self._launch(run, container, env)
        self.record(POD, run.pod, "Started", f"Started container {container.name}")

    def _launch(self, run: PodRun, container: Container, env: dict[str, str]) -> None:
        spec = container.spec
        argv = [expand(word, env) for word in (*dig(spec, "command", []), *dig(spec, "args", []))]
        launch = Launch(run.pod, spec, argv, env, container.started_at, is_init=container.is_init)
        try:
            container.process = self.runtime.start(launch)
        except Exception as error:
            if container.outcome is None:
                container.end(Outcome(128, "StartError", str(error)))

    def _fail_to_pull(self, run: PodRun, container: Container) -> None:
        image = container.spec["image"]
        cause = f'failed to pull and unpack image "{image}": failed to resolve reference "{image}": not found'
        if container.waiting["reason"] in ("ErrImagePull", "ImagePullBackOff"):
            message = f'Back-off pulling image "{image}"'
            container.waiting = {"reason": "ImagePullBackOff", "message": f"{message}: ErrImagePull: {cause}"}
            self.record(POD, run.pod, "BackOff", message)
        else:
            container.waiting = {"reason": "ErrImagePull", "message": cause}
            container.retry_at = time.time() + self.pause_seconds
            self.record(POD, run.pod, "Failed", f'Failed to pull image "{image}": {cause}', warning=True)

    def _write_status(self, run: PodRun) -> None:
        if (status := run.status()) != run.written:
            unchanged = {"resourceVersion": run.pod["metadata"]["resourceVersion"]}
            run.pod = self.api.patch(f"{POD.path_of(run.pod)}/status", {"metadata": unchanged, "status": status})
            run.written = status


def _is_managed(pod: Json) -> bool:
    """A pod loaded from a dump stays as it was dumped, until somebody deletes it."""
    loaded = get_annotations(pod).get(LOADED_ANNOTATION)
    return loaded is None or (loaded != "terminating" and is_terminating(pod))


# The rest of this module gathers a container's volumes and variables before it starts.


class ConfigError(Exception):
    """The message is worded as a real kubelet words it."""


def mount_problem(api: Api, pod: Json) -> str:
    for volume in pod["spec"].get("volumes") or []:
        for field, name_field, kind in VOLUME_SOURCES:
            name, optional = dig(volume, f"{field}.{name_field}"), dig(volume, f"{field}.optional")
            if name and not optional and not api.find(kind.path(get_namespace(pod), name)):
                missing = f'{kind.name.lower()} "{name}" not found'
                return f'MountVolume.SetUp failed for volume "{volume["name"]}" : {missing}'
    return ""


def expand(text: str, env: dict[str, str]) -> str:
    return REFERENCE.sub(lambda match: "$" if match[1] is None else env.get(match[1], match[0]), text)


def environment(api: Api, pod: Json, container: Json, *, lenient: bool = False) -> dict[str, str]:
    """`lenient` skips missing sources, for a container that was started while they still existed."""
    env = {"HOSTNAME": pod["spec"].get("hostname") or get_name(pod)}
    for entry in container.get("env") or []:
        origin = entry.get("valueFrom") or {}
        if source := origin.get("secretKeyRef") or origin.get("configMapKeyRef"):
            kind = SECRET if "secretKeyRef" in origin else CONFIG_MAP
            optional = lenient or source.get("optional", False)
            data = _data(api, kind, pod, source["name"], optional=optional)
            if source["key"] in data:
                env[entry["name"]] = data[source["key"]]
            elif not optional:
                raise ConfigError(
                    f"couldn't find key {source['key']} in {kind.name} {get_namespace(pod)}/{source['name']}"
                )
        elif "fieldRef" in origin:
            env[entry["name"]] = _field(pod, origin["fieldRef"]["fieldPath"])
        else:
            env[entry["name"]] = expand(entry.get("value", ""), env)
    return env


def _data(api: Api, kind: Kind, pod: Json, name: str, *, optional: bool) -> dict[str, str]:
    item = api.find(kind.path(get_namespace(pod), name))
    if item is None and not optional:
        raise ConfigError(f'{kind.name.lower()} "{name}" not found')
    data: dict[str, str] = dig(item, "data", {})
    if kind is SECRET:
        return {key: base64.b64decode(value).decode(errors="replace") for key, value in data.items()}
    return data


def _field(pod: Json, path: str) -> str:
    if match := MAP_FIELD.fullmatch(path):
        return (get_labels(pod) if match[1] == "labels" else get_annotations(pod)).get(match[2], "")
    return str(dig(pod, path, ""))
