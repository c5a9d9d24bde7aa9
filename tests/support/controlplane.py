"""Runs a real etcd, kube-apiserver and kube-controller-manager on 127.0.0.1, for the length of a `with` block."""

import os
import secrets
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import yaml
from urllib3.exceptions import HTTPError

from sandbox import Api, ApiError, FakeControllers
from sandbox.credentials import write_certificate, write_kubeconfig, write_private
from sandbox.kinds import JOB, POD_GROUP, QUEUE, Kind
from sandbox.loopback import HOST

PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "openssl", "helm", "kubectl")
# The node lifecycle controller is left out. No kubelet sends heartbeats, so it would mark every node as lost.
CONTROLLERS = ("garbagecollector", "namespace", "resourcequota", "pvc-protection")
START_SECONDS = 90
# Berth uses neither of these kinds, but Volcano's own programs do not start without them.
_OTHER_KINDS = (
    Kind("Command", "commands", "bus.volcano.sh/v1alpha1"),
    Kind("Numatopology", "numatopologies", "nodeinfo.volcano.sh/v1alpha1", namespaced=False),
)


def missing_programs():
    return [program for program in PROGRAMS if shutil.which(program) is None]


class ControlPlane:
    """Each program's output goes to `<folder>/<program>.log`. Volcano's webhooks are not installed.

    `also_at` is a second address to answer on. It is only for a network namespace of the tests' own.
    """

    def __init__(self, folder, *, controllers=CONTROLLERS, also_at=None):
        self._controllers, self._also_at = controllers, also_at
        self.folder = folder.resolve()
        self.kubeconfig = self.folder / "kubeconfig"
        self.api = None
        self._processes = {}

    def __enter__(self):
        with ExitStack() as on_failure:
            on_failure.push(self)
            self._start()
            on_failure.pop_all()
        return self

    def __exit__(self, *_):
        for program in reversed(list(self._processes)):
            self.kill(program)
        if self.api:
            self.api.close()
        shutil.rmtree(self.folder / "etcd-data", ignore_errors=True)  # etcd preallocates over 100 MB.

    def fake_controllers(self, **options):
        return FakeControllers(self.kubeconfig, certificate=self.certificate, **options)

    def stop_api_server(self):
        self.kill("kube-apiserver")

    def start_api_server(self):
        certificate, key = self.certificate
        self.spawn(
            "kube-apiserver",
            etcd_servers=self._etcd_url,
            bind_address="0.0.0.0" if self._also_at else HOST,
            advertise_address=HOST,
            secure_port=self._port,
            tls_cert_file=certificate,
            tls_private_key_file=key,
            token_auth_file=self.folder / "tokens.csv",
            authorization_mode="RBAC",
            service_account_issuer=self.url,
            service_account_key_file=certificate,
            service_account_signing_key_file=key,
            service_cluster_ip_range="10.200.0.0/20",
            endpoint_reconciler_type="none",  # That reconciler refuses a loopback address.
            kubelet_preferred_address_types="InternalIP",
            # Both plugins wait for controllers that do not run here.
            disable_admission_plugins="ServiceAccount,TaintNodesByCondition",
        )
        self._wait_for("/readyz")
        self._wait_for("/api/v1/namespaces/default")

    def _start(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        self._port, etcd_port, peer_port = _unused_ports(3)
        self.url, self._etcd_url = f"https://{HOST}:{self._port}", f"http://{HOST}:{etcd_port}"
        peer_url = f"http://{HOST}:{peer_port}"
        self.spawn(
            "etcd",
            data_dir=self.folder / "etcd-data",
            unsafe_no_fsync="true",
            listen_client_urls=self._etcd_url,
            advertise_client_urls=self._etcd_url,
            listen_peer_urls=peer_url,
            initial_advertise_peer_urls=peer_url,
            initial_cluster=f"default={peer_url}",
        )
        self.certificate = write_certificate(self.folder, *filter(None, [self._also_at]))
        token = secrets.token_urlsafe(32)
        write_private(self.folder / "tokens.csv", f"{token},tester,tester,system:masters\n".encode())
        write_kubeconfig(self.kubeconfig, server=self.url, token=token, authority=self.certificate[0])
        self.api = Api(self.kubeconfig)
        self.start_api_server()
        self._install_crds()
        # The controller manager starts last, as its garbage collector looks for new kinds only every 30 seconds.
        self.spawn(
            "kube-controller-manager",
            kubeconfig=self.kubeconfig,
            controllers=",".join(self._controllers),
            leader_elect="false",
            secure_port=0,
            kube_api_qps=200,
            kube_api_burst=400,
        )

    def _install_crds(self):
        definitions = volcano_crds()
        for definition in definitions:
            self.api.post("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
        for spec in (definition["spec"] for definition in definitions):
            self._wait_for(f"/apis/{spec['group']}/{spec['versions'][0]['name']}/{spec['names']['plural']}")

    def spawn(self, name, *command, **flags):
        """Starts a process that ends with the control plane. Without a command, `name` is the program."""
        assert name not in self._processes, f"{name} is already running"
        command = [*(command or [name]), *(f"--{flag.replace('_', '-')}={value}" for flag, value in flags.items())]
        with (self.folder / f"{name}.log").open("ab") as log:
            self._processes[name] = subprocess.Popen(command, stdout=log, stderr=subprocess.STDOUT)
        return self._processes[name]

    def kill(self, name):
        process = self._processes.pop(name)
        process.kill()
        process.wait()

    def _wait_for(self, path):
        self.wait_until(lambda: self.api.raw("GET", path), f"an answer from {path}")

    def wait_until(self, check, what):
        """Polls `check`, and retries after errors of the API. Fails at once if one of the processes has ended."""
        deadline = time.monotonic() + START_SECONDS
        while time.monotonic() < deadline:
            with suppress(HTTPError, ApiError):
                if found := check():
                    return found
            for program, process in self._processes.items():
                if process.poll() is not None:
                    log = (self.folder / f"{program}.log").read_text(errors="replace")
                    raise RuntimeError(f"{program} ended with code {process.returncode}:\n{log[-2000:]}")
            time.sleep(0.1)
        raise TimeoutError(f"Waited {START_SECONDS} s for {what}; see the logs in {self.folder}")


def _unused_ports(count):
    with ExitStack() as held:  # The ports are all open together, so that they differ.
        return [held.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


def volcano_crds():
    """Returns Volcano's own CRDs where the folder BERTH_TEST_CRDS has them, and otherwise CRDs without schemas."""
    small = [_definition(kind) for kind in (JOB, POD_GROUP, QUEUE, *_OTHER_KINDS)]
    return list({each["metadata"]["name"]: each for each in (*small, *_own_definitions())}.values())


def _own_definitions():
    if not (folder := os.environ.get("BERTH_TEST_CRDS")):
        return []
    files = sorted(Path(folder).glob("*.yaml"))
    if not files:
        raise FileNotFoundError(f"BERTH_TEST_CRDS is {folder}, which holds no .yaml files")
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    return [document for file in files for document in yaml.load_all(file.read_text(), loader) if document]


def _definition(kind):
    version = {
        "name": kind.api_version.rpartition("/")[2],
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
        "subresources": {"status": {}} if kind.split_status else {},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": kind.qualified},
        "spec": {
            "group": kind.group,
            "scope": "Namespaced" if kind.namespaced else "Cluster",
            "names": {"kind": kind.name, "plural": kind.plural},
            "versions": [version],
        },
    }
