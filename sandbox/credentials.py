"""Writes kubeconfigs and certificates."""

import os
import ssl
import subprocess
import tempfile
from pathlib import Path

import yaml


def write_private(path: Path, content: bytes) -> None:
    """Replaces `path` in one step with a file that only its owner can read."""
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}-", delete=False) as draft:
        draft.write(content)
        draft.flush()
        os.fsync(draft.fileno())
    Path(draft.name).replace(path)


def write_kubeconfig(path: Path, *, server: str, token: str, authority: Path | None = None) -> None:
    cluster = {"server": server} | ({"certificate-authority": str(authority)} if authority else {})
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "sandbox", "cluster": cluster}],
        "users": [{"name": "sandbox", "user": {"token": token}}],
        "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
        "current-context": "sandbox",
    }
    write_private(path, yaml.safe_dump(config).encode())


def write_certificate(folder: Path, *addresses: str) -> tuple[Path, Path]:
    """Makes a self-signed certificate for 127.0.0.1 and `addresses`. Returns its path and its key's."""
    certificate, key = folder / "loopback.crt", folder / "loopback.key"
    options = "-x509 -nodes -days 7 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=sandbox"
    names = ",".join(f"IP:{address}" for address in ("127.0.0.1", *addresses))
    command = ["openssl", "req", *options.split(), "-addext", f"subjectAltName={names}"]
    subprocess.run([*command, "-out", str(certificate), "-keyout", str(key)], check=True, capture_output=True)
    return certificate, key


def server_tls(certificate: tuple[Path, Path] | None = None) -> ssl.SSLContext:
    """Builds a server's TLS context from a certificate and its key, by default from new ones."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.TemporaryDirectory() as folder:
        context.load_cert_chain(*(certificate or write_certificate(Path(folder))))
    return context
