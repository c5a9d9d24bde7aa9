"""Changes pods as sites' own mutating webhooks do, if the job's variable WEBHOOK asks for it."""

import base64
import json
from contextlib import contextmanager

from sandbox.credentials import server_tls
from sandbox.loopback import HOST, LoopbackServer, Reply
from tests.support.nodes import BUSYBOX, register_webhook

# As process 1, this command ignores SIGTERM.
PROXY = {"name": "proxy", "image": BUSYBOX, "command": ["sh", "-c", "echo proxy; exec sleep 1d"]}
FAILS_WHEN_STOPPED = ["sh", "-c", "trap 'sleep 3; exit 9' TERM; sleep 1d & wait"]
CRI_O = ["CHOWN", "DAC_OVERRIDE", "FSETID", "FOWNER", "SETGID", "SETUID", "SETPCAP", "NET_BIND_SERVICE", "KILL"]


def mutate(spec, change):
    """Returns why the pod is denied, if it is."""
    main, preparing = spec["containers"][0], spec.setdefault("initContainers", [])
    as_root = [each for each in preparing if each["securityContext"].get("runAsUser") == 0]
    match change:
        case "sidecar first":
            spec["containers"].insert(0, PROXY)
        case "sidecar last":
            spec["containers"].append(PROXY)
        case "sidecar that stops":
            spec["containers"].insert(0, {**PROXY, "command": FAILS_WHEN_STOPPED})
        case "native sidecar":
            preparing.insert(0, {**PROXY, "restartPolicy": "Always", "command": FAILS_WHEN_STOPPED})
        case "CRI-O" | "no added capabilities":
            added = main["securityContext"]["capabilities"]["add"] if change == "CRI-O" else []
            main["securityContext"]["capabilities"] = {"drop": ["ALL"], "add": CRI_O + added}
        case "root squash":  # To the files, root is then a user like any other.
            as_root[0]["securityContext"]["capabilities"]["add"] = ["SETUID", "SETGID"]
        case "no root" if as_root:
            return "containers must not run as root"
        case "all non-root":
            for each in (*preparing, main):
                each["securityContext"]["runAsNonRoot"] = True
        case "too many cards on a" if '"values": ["a"]' in json.dumps(spec["affinity"]):  # This bypasses the scheduler.
            spec["nodeName"] = "a"
            for amounts in main["resources"].values():
                amounts["nvidia.com/gpu"] = "5"
        case "no DNS":
            spec |= {"dnsPolicy": "None", "dnsConfig": {"nameservers": ["127.0.0.1"]}}
    return None


def _review(call):
    review = json.loads(call.body)
    request = review.pop("request")
    spec = request["object"]["spec"]
    change = next((each["value"] for each in spec["containers"][0].get("env", ()) if each["name"] == "WEBHOOK"), "")
    if denial := change and mutate(spec, change):
        answer = {"allowed": False, "status": {"message": denial}}
    else:
        patch = json.dumps([{"op": "replace", "path": "/spec", "value": spec}]).encode()
        answer = {"allowed": True, "patchType": "JSONPatch", "patch": base64.b64encode(patch).decode()}
    return Reply(200, json.dumps(review | {"response": {"uid": request["uid"], **answer}}).encode(), "application/json")


@contextmanager
def pod_webhook(plane):
    with LoopbackServer(_review, tls=server_tls(plane.certificate)) as server:
        register_webhook(plane, "site", f"https://{HOST}:{server.port}/", kind="Mutating", group="", resource="pods")
        yield
