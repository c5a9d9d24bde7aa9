"""A runtime for the sandbox's kubelet whose containers are real local processes.

It changes only what a container's namespaces would: host names become loopback addresses, and mount paths
temporary folders. The "image" is this machine. What needs the helper image is left out, and is tested on real
nodes: the containers that prepare a pod, and the wait for its peers.
"""

import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from jobs.manifests.names import TOOLS_MOUNT
from jobs.manifests.shell import shell_command
from sandbox.local.image import write_busybox
from sandbox.runtime import LogLine, Outcome

IMAGE_PATH = f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin"
PEERS = shell_command("peers")[2].replace("$$", "$")


class LocalProcess:
    def __init__(self, argv, log, **options):
        self._log = log
        with log.open("wb") as output:
            self._process = subprocess.Popen(
                argv, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True, **options
            )
        self._swept = False

    @property
    def text(self):
        return self._log.read_text(errors="replace")

    def output(self):
        return [LogLine(0, line) for line in self._log.read_bytes().splitlines()]

    def outcome(self):
        if (code := self._process.poll()) is None:
            return None
        self.kill()  # A container's other processes die with its first.
        return Outcome(code if code >= 0 else 128 - code)

    def stop(self):
        self._process.terminate()

    def kill(self):
        if not self._swept:
            self._swept = True
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)

    def close(self):
        self.stop()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(10)
        self.kill()
        self._process.wait()


class LocalRuntime:
    def __init__(self, folder):
        self.folder = folder
        self.processes = {}  # The key is the pod's name and the container's name.
        self.image = {}  # This maps paths of this machine to what the image has there.
        self.image_env = {}
        self._addresses = {}

    def start(self, launch):
        pod, name = launch.pod, launch.pod["metadata"]["name"]
        home = _open_folder(self.folder / name)
        paths = {mount["mountPath"]: self._mount(pod, mount) for mount in launch.container["volumeMounts"]}
        paths |= self.image
        if "BERTH_TASK_COUNT" in launch.env:  # A batch script's tools need a BusyBox.
            write_busybox(paths[TOOLS_MOUNT])
        env = {"PATH": IMAGE_PATH, "HOME": str(home), "TMPDIR": str(_open_folder(home / "tmp")), **self.image_env}
        env |= {key: self._localise(value, paths) for key, value in launch.env.items()}
        if "BERTH_POD_IP" in env:
            env["BERTH_POD_IP"] = self._address(name)
        ids = pod["spec"].get("securityContext") or {}
        identity = {"user": ids["runAsUser"], "group": ids.get("runAsGroup", 0), "extra_groups": []} if ids else {}
        argv = [self._localise(word.replace(PEERS, ""), paths) for word in launch.argv]
        process = LocalProcess(argv, home / f"{launch.container['name']}.log", env=env, cwd=home, **identity)
        self.processes[name, launch.container["name"]] = process
        return process

    def close(self):
        for process in self.processes.values():
            process.close()

    def shared(self, volume):
        """Returns the folder that all pods see as a granted volume."""
        return _open_folder(self.folder / f"volume-{volume}")

    def _address(self, pod_name):
        return self._addresses.setdefault(pod_name, f"127.0.0.{len(self._addresses) + 2}")

    def _localise(self, text, paths):
        text = re.sub(r"(job-[\w-]+)\.job-[\w-]+", lambda host: self._address(host[1]), text)
        if not paths:
            return text
        pattern = "|".join(map(re.escape, sorted(paths, key=len, reverse=True)))
        return re.sub(rf"(?<![\w/.])(?:{pattern})(?![\w.-])", lambda path: str(paths[path[0]]), text)

    def _mount(self, pod, mount):
        name = mount["name"]
        volume = next(volume for volume in pod["spec"]["volumes"] if volume["name"] == name)
        if name.startswith("volume-"):
            return _open_folder(self.shared(name.removeprefix("volume-")) / mount.get("subPath", ""))
        folder = _open_folder(self.folder / pod["metadata"]["name"] / name)
        for item in volume.get("downwardAPI", {}).get("items", ()):
            text = pod["metadata"]["annotations"][item["fieldRef"]["fieldPath"].split("'")[1]]
            (folder / item["path"]).write_text(self._localise(text, {}))
        return folder / mount.get("subPath", "")


def key_pair():
    key, s = rsa.generate_private_key(65537, 2048), serialization
    private = key.private_bytes(s.Encoding.PEM, s.PrivateFormat.TraditionalOpenSSL, s.NoEncryption())
    return private.decode(), key.public_key().public_bytes(s.Encoding.OpenSSH, s.PublicFormat.OpenSSH).decode() + "\n"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def _open_folder(path):
    """Makes a folder that every user id can write to, as to an emptyDir."""
    if not path.exists():
        path.mkdir(parents=True)
        path.chmod(0o777)
    return path
