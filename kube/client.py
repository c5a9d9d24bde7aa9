"""Raw calls through the official client: its sign-in and TLS, without the cost of its models."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import urllib3
from kubernetes import client, config

from kube.errors import KubeError, Unavailable, error_for
from kube.kinds import Kind
from kube.objects import Page, Status
from kube.proxies import direct_configuration, proxy_choose

T = TypeVar("T")

PAGE_SIZE = 500
CONNECT_SECONDS = 5
READ_SECONDS = 20


class Connection:
    def __init__(self, configuration: client.Configuration) -> None:
        # Callers repeat on their own schedule. One retry of a read covers a kept-alive socket that was closed.
        configuration.retries = urllib3.Retry(total=1, redirect=False, respect_retry_after_header=False)
        self._api = client.ApiClient(configuration)

    def get(self, kind: Kind[T], name: str, *, namespace: str = "") -> T:
        return self._call(kind.shape, "GET", kind.path(namespace, name))

    def list(self, kind: Kind[T], *, namespace: str = "", labels: str = "", fields: str = "") -> Iterator[T]:
        """One page in memory at a time. An expired page token raises Unavailable: start again."""
        for page in self.pages(kind, namespace=namespace, labels=labels, fields=fields):
            yield from page.items or ()

    def pages(
        self, kind: Kind[T], *, namespace: str = "", labels: str = "", fields: str = "", size: int = 0
    ) -> Iterator[Page[T]]:
        query = {"limit": str(size or PAGE_SIZE), "labelSelector": labels, "fieldSelector": fields}
        page_shape = Page[kind.shape]  # type: ignore[name-defined]
        while True:
            page = self._call(page_shape, "GET", kind.path(namespace), query)
            yield page
            if not page.metadata.next_page:
                return
            query["continue"] = page.metadata.next_page

    def create(self, kind: Kind[T], body: Mapping[str, Any], *, namespace: str = "", dry_run: bool = False) -> T:
        query = {"fieldValidation": "Strict", "timeout": f"{READ_SECONDS}s", "dryRun": "All" if dry_run else ""}
        return self._call(kind.shape, "POST", kind.path(namespace), query, body)

    def replace(self, kind: Kind[T], name: str, body: Mapping[str, Any], *, namespace: str = "") -> T:
        """Raises Conflict if the object has changed since the `resourceVersion` in `body`."""
        return self._call(kind.shape, "PUT", kind.path(namespace, name), {"timeout": f"{READ_SECONDS}s"}, body)

    def delete(self, kind: Kind[Any], name: str, *, uid: str, namespace: str = "", grace_seconds: int = 0) -> None:
        """The UID makes sure that it is the object the caller saw, not a later one of the same name."""
        options: dict[str, Any] = {"propagationPolicy": "Background", "preconditions": {"uid": uid}}
        if grace_seconds:  # In place of the pod's own.
            options["gracePeriodSeconds"] = grace_seconds
        self._call(msgspec.Raw, "DELETE", kind.path(namespace, name), body=options)

    @contextmanager
    def open(
        self,
        method: str,
        path: str,
        query: Mapping[str, str] | None = None,
        body: Mapping[str, Any] | None = None,
        *,
        read_seconds: float | None = None,
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        """Yield a successful reply, unread. Every failure, also while reading, becomes a KubeError."""
        headers = {"Accept": "application/json, */*", "Content-Type": "application/json"}
        if query and "limit" in query:  # Inflating a listing costs less than decrypting it whole.
            headers["Accept-Encoding"] = "gzip"
        try:
            request = self._api.param_serialize(
                method,
                path,
                query_params=[(key, value) for key, value in (query or {}).items() if value],
                header_params=headers,
                body=body,
                auth_settings=["BearerToken"],
            )
            timeouts = (CONNECT_SECONDS, read_seconds or READ_SECONDS)
            reply = self._api.call_api(*request, _request_timeout=timeouts).response
            try:
                if reply.status >= 300:
                    raise _error_of(reply)
                yield reply
            finally:
                reply.close()
                reply.release_conn()
        except urllib3.exceptions.MaxRetryError as error:
            raise Unavailable(str(error.reason)) from error
        except (urllib3.exceptions.HTTPError, client.ApiException, config.ConfigException) as error:
            raise Unavailable(str(error)) from error

    def _call(
        self,
        shape: type[T],
        method: str,
        path: str,
        query: Mapping[str, str] | None = None,
        body: Mapping[str, Any] | None = None,
    ) -> T:
        with self.open(method, path, query, body) as reply:
            content = reply.read()
        try:
            return msgspec.json.decode(content, type=shape)
        except msgspec.DecodeError as error:
            raise Unavailable(f"unreadable answer to {method} {path}: {error}") from error


def _error_of(reply: urllib3.BaseHTTPResponse) -> KubeError:
    content = reply.read(64 * 1024)
    try:
        told = msgspec.json.decode(content, type=Status)
    except msgspec.DecodeError:
        told = Status(message=content[:300].decode(errors="replace"))
    error = error_for(reply.status, told.message or f"HTTP {reply.status}", told.reason)
    if (seconds := reply.headers.get("Retry-After", "")).isdecimal():
        error.retry_after = int(seconds)
    return error


def connect(kubeconfig: str = "") -> Connection:
    """Use the given file, else KUBECONFIG, else the pod's service account. A changed file is read again."""
    return _connection(*credentials_version(kubeconfig), os.getpid())


def credentials_version(kubeconfig: str) -> tuple[str, tuple[int, ...]]:
    """The files that `connect` would read, and when each was last written."""
    paths = kubeconfig or os.environ.get("KUBECONFIG", "")
    files = [Path(path).expanduser() for path in paths.split(os.pathsep) if path]
    try:
        changed = tuple(file.stat().st_mtime_ns for file in files if file.exists())
    except OSError as error:
        raise Unavailable(f"cannot read the kubeconfig {paths}: {error.strerror}") from None
    if files and not changed:
        raise Unavailable(f"there is no kubeconfig at {paths}")
    return paths, changed


@lru_cache(maxsize=32)
def _connection(paths: str, changed: tuple[int, ...], process: int) -> Connection:
    """`changed` and `process` only key the cache: sockets must not be shared across a fork."""
    configuration = direct_configuration()
    try:
        if paths:
            config.load_kube_config(paths, client_configuration=configuration, persist_config=False)
        else:
            config.load_incluster_config(client_configuration=configuration)
    except Exception as error:  # The loader lets YAML, type and file errors through as they are.
        source = f"the kubeconfig {paths}" if paths else "in-cluster credentials (no kubeconfig is named)"
        raise Unavailable(f"cannot load {source}: {type(error).__name__}: {_without_excerpt(error)}") from None
    proxy_choose(configuration)
    return Connection(configuration)


def _without_excerpt(error: Exception) -> str:
    """A YAML error goes on to quote the file, which holds credentials."""
    return str(error).partition("\n")[0]
