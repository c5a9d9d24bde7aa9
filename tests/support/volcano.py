"""Volcano for a cluster of real nodes: its own programs from the folder VOLCANO_BIN, else the sandbox's stand-ins."""

import base64
import os
from contextlib import contextmanager
from pathlib import Path

import yaml

from tests.support.lab import QUEUES
from tests.support.servers import HOST, unused_port

WEBHOOKS = "/apis/admissionregistration.k8s.io/v1"
_ADMISSIONS = {"jobs": "batch.volcano.sh", "queues": "scheduling.volcano.sh"}
# As Volcano's installer has it.
_PLUGINS = (
    ("priority", "gang", "conformance"),
    ("overcommit", "drf", "predicates", "proportion", "nodeorder", "binpack"),
)


@contextmanager
def volcano(plane):
    if folder := os.environ.get("VOLCANO_BIN"):
        _start_programs(plane, Path(folder))
        yield
    else:
        with plane.stand_ins(real_kubelets=True):
            yield


def register_webhook(plane, name, url, *, kind, group, resource, **fields):
    """`kind` is Mutating or Validating. The server at `url` has the control plane's certificate."""
    rule = {"operations": ["CREATE"], "apiGroups": [group], "apiVersions": ["*"], "resources": [resource]}
    webhook = {
        "name": f"{name}.lab.test",
        "clientConfig": {"url": url, "caBundle": base64.b64encode(plane.certificate[0].read_bytes()).decode()},
        "rules": [rule],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        **fields,
    }
    body = {"metadata": {"name": name}, "webhooks": [webhook]}
    plane.api.post(f"{WEBHOOKS}/{kind.lower()}webhookconfigurations", body)


def _start_programs(plane, folder):
    port, paths = unused_port(), []
    for resource, group in _ADMISSIONS.items():
        for verb, kind in (("mutate", "Mutating"), ("validate", "Validating")):
            paths.append(f"/{resource}/{verb}")
            name, url = f"volcano-admission-service-{resource}-{verb}", f"https://{HOST}:{port}{paths[-1]}"
            register_webhook(plane, name, url, kind=kind, group=group, resource=resource)
    certificate, key = plane.certificate
    plane.spawn(
        "volcano-webhooks",
        folder / "webhook-manager",
        kubeconfig=plane.kubeconfig,
        listen_address=HOST,
        port=port,
        webhook_url=f"https://{HOST}:{port}",
        enabled_admission=",".join(paths),
        ca_cert_file=certificate,
        tls_cert_file=certificate,
        tls_private_key_file=key,
    )
    queue = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "Queue", "metadata": {"name": "trial"}, "spec": {}}
    plane.wait_until(lambda: plane.api.post(f"{QUEUES}?dryRun=All", queue), "Volcano's webhooks")
    configuration = plane.folder / "volcano-scheduler.conf"
    tiers = [{"plugins": [{"name": name} for name in tier]} for tier in _PLUGINS]
    configuration.write_text(yaml.safe_dump({"actions": "enqueue, allocate, backfill", "tiers": tiers}))
    common = {"kubeconfig": plane.kubeconfig, "leader_elect": "false"}
    plane.spawn("volcano-controllers", folder / "controller-manager", **common)
    plane.spawn("volcano-scheduler", folder / "scheduler", scheduler_conf=configuration, **common)
