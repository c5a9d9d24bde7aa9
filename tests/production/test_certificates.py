"""TLS to Redis, the database and the mail server checks their certificates. LDAP's is in tests/sign_in."""

import os
import shutil
import ssl
import subprocess
import sys
from pathlib import Path

import pytest

from sandbox.credentials import write_certificate
from tests.notices.receivers import MailServer
from tests.support.processes import Service, wait_until
from tests.support.servers import HOST, MariaDB, Redis, unused_port

pytestmark = pytest.mark.processes

PYTHON = [sys.executable, "-c"]
CONNECT = "from berth.celery import app; app.connection_for_write().ensure_connection(max_retries=0)"
CIPHER = """
from django.db import connection
cursor = connection.cursor()
cursor.execute("SHOW STATUS LIKE 'Ssl_cipher'")
print(cursor.fetchone()[1])
"""
DUMP = """
import django, pathlib, sys
django.setup()
from django.db import connection
from berth.backups import database_save
connection.ensure_connection()
pathlib.Path(sys.argv[1]).write_bytes(pathlib.Path(sys.argv[2]).read_bytes())
database_save(pathlib.Path(sys.argv[1]).with_name("dump.sql"))
"""


@pytest.fixture
def certificate(tmp_path):
    """Makes a certificate for 127.0.0.1 but not for localhost, signed by no authority that the system knows."""
    return write_certificate(tmp_path)[0]


@pytest.fixture
def environment(tmp_path):
    return os.environ | {"DJANGO_SETTINGS_MODULE": "berth.settings", "BERTH_HOME": str(tmp_path / "home")}


@pytest.fixture
def python(environment):
    def python(code, *arguments, **variables):
        command = [*PYTHON, code, *map(str, arguments)]
        return subprocess.run(command, env=environment | variables, capture_output=True, text=True, timeout=120)

    return python


class TlsRedis(Redis):
    def __init__(self, certificate):
        self.certificate, self.tls_port = certificate, unused_port()

    def tls_url(self, host=HOST, query=""):
        return f"rediss://:{self.password}@{host}:{self.tls_port}/0{query}"

    def _command(self):
        files = ["--tls-cert-file", self.certificate, "--tls-key-file", self.certificate.with_suffix(".key")]
        return [*super()._command(), "--tls-port", str(self.tls_port), "--tls-auth-clients", "no", *files]


class TlsMariaDB(MariaDB):
    def __init__(self, certificate):
        self.certificate = certificate

    def _command(self):
        tls = [f"--ssl-cert={self.certificate}", f"--ssl-key={self.certificate.with_suffix('.key')}"]
        return [*super()._command(), *(tls if self.certificate.exists() else [])]


@pytest.mark.redis
def test_redis_must_show_a_trusted_certificate_for_its_name(python, certificate):
    doctor = "import django; django.setup(); from berth.doctor.services import check_redis; print(*check_redis())"
    trusted = f"?ssl_ca_certs={certificate}"
    with TlsRedis(certificate) as server:
        assert "CERTIFICATE_VERIFY_FAILED" in python(CONNECT, REDIS_URL=server.tls_url()).stderr
        assert "CERTIFICATE_VERIFY_FAILED" in python(doctor, REDIS_URL=server.tls_url()).stdout
        assert "Hostname mismatch" in python(CONNECT, REDIS_URL=server.tls_url("localhost", trusted)).stderr
        assert python(CONNECT, REDIS_URL=server.tls_url(query=trusted)).returncode == 0
        assert python(CONNECT, REDIS_URL=server.tls_url(), SSL_CERT_FILE=str(certificate)).returncode == 0


@pytest.mark.redis
def test_a_worker_connects_only_to_a_redis_that_it_trusts(environment, certificate, tmp_path):
    environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with TlsRedis(certificate) as server:
        trusted = environment | {"REDIS_URL": server.tls_url(query=f"?ssl_ca_certs={certificate}")}
        with (
            Service("collector", "trusting", trusted, tmp_path) as trusting,
            Service("collector", "wary", environment | {"REDIS_URL": server.tls_url()}, tmp_path) as wary,
        ):
            trusting.await_health()
            assert wait_until(lambda: "CERTIFICATE_VERIFY_FAILED" in wary.log.read_text(), 60), wary.log.read_text()
            assert not wary.is_healthy()


@pytest.mark.mariadb
def test_every_way_of_asking_the_database_for_tls_checks_its_certificate(python, certificate, tmp_path):
    with TlsMariaDB(certificate) as server:
        for query in ("ssl=true", "ssl=1", "ssl_mode=REQUIRED"):
            assert "self-signed certificate" in python(CIPHER, DATABASE_URL=f"{server.url}?{query}").stderr
        authority = shutil.copy(certificate, tmp_path / "authority.crt")
        trusted = f"{server.url}?ssl_ca={authority}"
        assert python(CIPHER, DATABASE_URL=trusted).stdout.startswith("TLS_")
        assert python(DUMP, authority, certificate, DATABASE_URL=trusted).returncode == 0

        # The dump has a connection of its own. Its authority is replaced once Django has connected.
        (tmp_path / "other").mkdir()
        other = write_certificate(tmp_path / "other")[0]
        assert "self-signed certificate" in python(DUMP, authority, other, DATABASE_URL=trusted).stderr

        server.stop()
        certificate.unlink()
        server.start()
        assert "SSL is required" in python(CIPHER, DATABASE_URL=f"{server.url}?ssl_mode=REQUIRED").stderr


@pytest.mark.parametrize(("scheme", "option"), [("smtp+tls", "tls_context"), ("smtp+ssl", "ssl_context")])
def test_mail_goes_only_to_a_trusted_server(python, certificate, scheme, option):
    send = "from django.core.mail import send_mail; send_mail('Hello', '', None, ['you@example.com'])"
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, certificate.with_suffix(".key"))
    with MailServer(**{option: context}) as mail:
        url = f"{scheme}://{HOST}:{mail.port}"
        assert "CERTIFICATE_VERIFY_FAILED" in python(send, EMAIL_URL=url).stderr
        python(send, EMAIL_URL=url, SSL_CERT_FILE=str(certificate))
    assert mail.subjects == ["Hello"]
