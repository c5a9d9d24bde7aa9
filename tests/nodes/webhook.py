"""A mutating webhook that changes pods as sites' own do, where the job's variable WEBHOOK asks for it."""

import base64
import json
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.nodes import BUSYBOX, register_webhook
from tests.support.servers import HOST

# As process 1 it ignores SIGTERM.
PROXY = {"name": "proxy", "image": BUSYBOX, "command": ["sh", "-c", "echo proxy; exec sleep 1d"]}
FAILS_WHEN_STOPPED = ["sh", "-c", "trap 'sleep 3; exit 9' TERM; sleep 1d & wait"]
CRI_O = ["CHOWN", "DAC_OVERRIDE", "FSETID", "FOWNER", "SETGID", "SETUID", "SETPCAP", "NET_BIND_SERVICE", "KILL"]


def mutate(spec, wish):
    """Returns why the pod is denied, if it is."""
    main, preparing = spec["containers"][0], spec.setdefault("initContainers", [])
    as_root = [each for each in preparing if each["securityContext"].get("runAsUser") == 0]
    match wish:
        case "sidecar first":
            spec["containers"].insert(0, PROXY)
        case "sidecar last":
            spec["containers"].append(PROXY)
        case "sidecar that stops":
            spec["containers"].insert(0, {**PROXY, "command": FAILS_WHEN_STOPPED})
        case "native sidecar":
            preparing.insert(0, {**PROXY, "restartPolicy": "Always", "command": FAILS_WHEN_STOPPED})
        case "CRI-O" | "no added capabilities":
            added = main["securityContext"]["capabilities"]["add"] if wish == "CRI-O" else []
            main["securityContext"]["capabilities"] = {"drop": ["ALL"], "add": CRI_O + added}
        case "root squash":  # To the files, root is then a user like any other.
            as_root[0]["securityContext"]["capabilities"]["add"] = ["SETUID", "SETGID"]
        case "no root" if as_root:
            return "containers must not run as root"
        case "all non-root":
            for each in (*preparing, main):
                each["securityContext"]["runAsNonRoot"] = True
        case "too many cards on a" if '"values": ["a"]' in json.dumps(spec["affinity"]):  # Past the scheduler.
            spec["nodeName"] = "a"
            for amounts in main["resources"].values():
                amounts["nvidia.com/gpu"] = "5"
        case "no DNS":
            spec |= {"dnsPolicy": "None", "dnsConfig": {"nameservers": ["127.0.0.1"]}}
    return None


class _Review(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        spec = request["object"]["spec"]
        wish = next((each["value"] for each in spec["containers"][0].get("env", ()) if each["name"] == "WEBHOOK"), "")
        if denial := wish and mutate(spec, wish):
            answer = {"allowed": False, "status": {"message": denial}}
        else:
            patch = json.dumps([{"op": "replace", "path": "/spec", "value": spec}]).encode()
            answer = {"allowed": True, "patchType": "JSONPatch", "patch": base64.b64encode(patch).decode()}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(review | {"response": {"uid": request["uid"], **answer}}).encode())

    def log_message(self, *_):
        pass


@contextmanager
def pod_webhook(plane):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(*plane.certificate)
    with ThreadingHTTPServer((HOST, 0), _Review) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"https://{HOST}:{server.server_port}/"
        register_webhook(plane, "site", url, kind="Mutating", group="", resource="pods")
        try:
            yield
        finally:
            server.shutdown()
