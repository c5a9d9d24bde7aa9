"""Loads a cluster's address and credentials, and tells when the files that they came from have changed."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from kubernetes import client, config
from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

from kube import time_limit
from kube.errors import Unavailable
from kube.proxies import direct_configuration, proxy_choose

PLUGIN_SECONDS = 20


class Credentials(NamedTuple):
    configuration: client.Configuration
    versions: dict[Path, object]  # Of the kubeconfigs, and of the token and certificate files that they name.

    def have_changed(self) -> bool:
        return _versions(self.versions) != self.versions


def credentials_load(paths: str) -> Credentials:
    """From these kubeconfigs or, without any, from the pod's service account."""
    configuration, versions = direct_configuration(), _versions(_files(paths))
    try:
        if paths:
            versions |= _load_kubeconfig(paths, configuration)
        else:
            config.load_incluster_config(client_configuration=configuration)
    except Exception as error:  # The loader lets YAML, type and file errors through as they are.
        source = f"the kubeconfig {paths}" if paths else "in-cluster credentials (no kubeconfig is named)"
        raise Unavailable(f"cannot load {source}: {type(error).__name__}: {_without_excerpt(error)}") from None
    proxy_choose(configuration)
    certificates = filter(None, (configuration.ssl_ca_cert, configuration.cert_file, configuration.key_file))
    return Credentials(configuration, versions | _versions(map(Path, certificates)))


def credentials_version(kubeconfig: str) -> tuple[str, tuple[int, ...]]:
    """The kubeconfigs that `connect` would read, and when each was last written."""
    paths = kubeconfig or os.environ.get("KUBECONFIG", "")
    try:
        changed = tuple(file.stat().st_mtime_ns for file in _files(paths) if file.exists())
    except OSError as error:
        raise Unavailable(f"cannot read the kubeconfig {paths}: {error.strerror}") from None
    if _files(paths) and not changed:
        raise Unavailable(f"there is no kubeconfig at {paths}")
    return paths, changed


def _load_kubeconfig(paths: str, configuration: client.Configuration) -> dict[Path, object]:
    """Returns the version of the token file, if there is one."""
    merged = KubeConfigMerger(paths).config
    loader = KubeConfigLoader(merged, config_base_path=None)
    name = loader.current_context["context"].get("user")
    entry = merged["users"].get_with_name(name, safe=True) if name else None
    user = entry.safe_get("user") or {} if entry else {}
    versions = _versions([Path(entry.path).parent / user["tokenFile"]] if entry and "tokenFile" in user else [])
    if "command" in (plugin := user.get("exec") or {}):  # The loader would wait for it for ever.
        command = [plugin["command"], *(plugin.get("args") or ())]
        plugin.update(command=sys.executable, args=["-I", time_limit.__file__, str(PLUGIN_SECONDS), *command])
    loader.load_and_set(configuration)
    if configuration.api_key:
        loader.token = loader.token.strip()  # A file's last newline would make the header invalid.
    elif not configuration.cert_file and "exec" in user:  # The loader only logs that, and would go on anonymously.
        raise config.ConfigException("its exec plugin gave no credentials; Berth's log has the plugin's error")
    return versions


def _files(paths: str) -> list[Path]:
    return [Path(path).expanduser() for path in paths.split(os.pathsep) if path]


def _versions(files: Iterable[Path]) -> dict[Path, object]:
    return {file: _version(file) for file in files}


def _version(file: Path) -> object:
    try:
        found = file.stat()
    except OSError:
        return None
    return found.st_mtime_ns, found.st_ino, found.st_size


def _without_excerpt(error: Exception) -> str:
    """A YAML error goes on to quote the file, which holds credentials."""
    return str(error).partition("\n")[0]
