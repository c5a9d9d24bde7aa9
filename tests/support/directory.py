"""A throwaway OpenLDAP server. It takes no password without TLS, and shows nothing to the anonymous."""

import socket
import subprocess
from contextlib import suppress

from tests.support.programs import find
from tests.support.servers import HOST, Server

SUFFIX = "dc=example,dc=org"
PEOPLE, GROUPS, ROOT = f"ou=people,{SUFFIX}", f"ou=groups,{SUFFIX}", f"cn=root,{SUFFIX}"

_CONFIG = """
include /etc/ldap/schema/core.schema
include /etc/ldap/schema/cosine.schema
include /etc/ldap/schema/nis.schema
include /etc/ldap/schema/inetorgperson.schema
attributetype ( 1.2.840.113556.1.4.2 NAME 'objectGUID' SYNTAX 1.3.6.1.4.1.1466.115.121.1.40 )
modulepath /usr/lib/ldap
moduleload back_mdb
TLSCertificateFile {folder}/certificate.pem
TLSCertificateKeyFile {folder}/key.pem
security simple_bind=128
database mdb
dbnosync
directory {folder}
suffix "{suffix}"
rootdn "{root}"
rootpw {password}
access to attrs=userPassword by anonymous auth
access to * by users read
"""


class Directory(Server):
    @property
    def url(self):
        return f"ldap://{HOST}:{self.port}"

    @property
    def certificate(self):
        return str(self.folder / "certificate.pem")

    def connect(self):
        import ldap  # Only with the ldap extra.

        connection = ldap.initialize(self.url)
        connection.set_option(ldap.OPT_X_TLS_CACERTFILE, self.certificate)
        connection.set_option(ldap.OPT_X_TLS_NEWCTX, 0)
        connection.start_tls_s()
        connection.simple_bind_s(ROOT, self.password)
        return connection

    def add(self, dn, **attributes):
        lists = {name: value if isinstance(value, list) else [value] for name, value in attributes.items()}
        self.connect().add_s(dn, [(name, list(map(_bytes, values))) for name, values in lists.items()])
        return dn

    def clear(self):
        connection = self.connect()
        for branch in (PEOPLE, GROUPS):
            for dn, _ in connection.search_s(branch, 1):
                connection.delete_s(dn)

    def _prepare(self):
        config = _CONFIG.format(folder=self.folder, suffix=SUFFIX, root=ROOT, password=self.password)
        (self.folder / "slapd.conf").write_text(config)
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out certificate.pem"
        names = ["-subj", f"/CN={HOST}", "-addext", f"subjectAltName=IP:{HOST}"]
        subprocess.run(["openssl", *request.split(), *names], cwd=self.folder, check=True, capture_output=True)
        entries = [f"dn: {SUFFIX}\nobjectClass: domain\n"]
        entries += [f"dn: {branch}\nobjectClass: organizationalUnit\n" for branch in (PEOPLE, GROUPS)]
        subprocess.run(
            [find("slapadd"), "-f", "slapd.conf"], input="\n".join(entries).encode(), cwd=self.folder, check=True
        )

    def _command(self):
        return [find("slapd"), "-f", "slapd.conf", "-h", self.url, "-d", "0"]

    def _answers(self):
        with suppress(OSError), socket.create_connection((HOST, self.port), timeout=5):
            return True
        return False


def _bytes(value):
    return value if isinstance(value, bytes) else value.encode()
