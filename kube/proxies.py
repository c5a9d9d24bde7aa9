"""Chooses the way to an API server as kubectl does, where the official client would go another."""

import ssl
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import unquote, urlsplit

import urllib3
from kubernetes import client

from kube.errors import Unavailable

_SCHEMES = ("http", "https", "socks5", "socks5h")


def direct_configuration() -> client.Configuration:
    """Deaf to the environment, so that a proxy found in it after loading is the kubeconfig's own."""
    return client.Configuration(proxy="", no_proxy="")


def proxy_choose(configuration: client.Configuration) -> None:
    """The kubeconfig's `proxy-url` holds whatever NO_PROXY says. Without one, the environment's applies."""
    if configuration.proxy:
        _check(configuration.proxy)
    elif not _is_loopback(urlsplit(configuration.host).hostname or ""):
        usual = client.Configuration(host=configuration.host)
        configuration.proxy, configuration.no_proxy = usual.proxy, usual.no_proxy
    if configuration.proxy:
        _use(configuration, configuration.proxy)


def _check(address: object) -> None:
    with suppress(ValueError):
        proxy = urlsplit(str(address))
        if proxy.scheme in _SCHEMES and proxy.hostname and proxy.port != 0:
            return
    # Not quoted: it may hold a password.
    raise Unavailable("the kubeconfig's proxy-url must be http://, https:// or socks5://, then a host and a port")


def _use(configuration: client.Configuration, address: str) -> None:
    proxy = urlsplit(address if "://" in address else f"http://{address}")
    if proxy.scheme.startswith("socks"):
        # With the h, the proxy looks the server's name up. Behind a gateway, often only it can.
        configuration.proxy = proxy._replace(scheme="socks5h").geturl() if proxy.scheme == "socks5" else address
        return
    configuration.proxy = f"{proxy.scheme}://{proxy.netloc.rpartition('@')[2]}"
    if proxy.username:  # urllib3 would drop them.
        credentials = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
        configuration.proxy_headers = urllib3.make_headers(proxy_basic_auth=credentials)
    if proxy.scheme == "https" and configuration.verify_ssl:
        configuration.proxy_ssl_context = _trusting(configuration.ssl_ca_cert)


def _trusting(authority: str | None) -> ssl.SSLContext:
    """A gateway's certificate may come from the system's authorities or from the cluster's."""
    context = ssl.create_default_context()
    if authority:
        with suppress(OSError):  # The first call then fails on the same file, and says why.
            context.load_verify_locations(authority)
    return context


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"
