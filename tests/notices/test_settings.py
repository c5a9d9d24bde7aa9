import os
import subprocess
import sys

import pytest
from aiosmtpd.smtp import AuthResult

from tests.notices.receivers import HOST, MailServer


def run(code, **variables):
    environment = os.environ | {"DJANGO_SETTINGS_MODULE": "berth.settings", "BERTH_EMAIL_FROM": "", **variables}
    command = [sys.executable, "-c", f"from django.conf import settings as s; {code}"]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout.strip()


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("", "False 25 False False"),
        (f"smtp+tls://{HOST}", "True 587 True False"),
        (f"smtp+ssl://{HOST}", "True 465 False True"),
    ],
)
def test_the_scheme_sets_the_port_and_the_encryption(url, expected):
    assert run("print(s.BERTH_EMAIL_ON, s.EMAIL_PORT, s.EMAIL_USE_TLS, s.EMAIL_USE_SSL)", EMAIL_URL=url) == expected


@pytest.mark.filterwarnings("ignore:Requiring AUTH", "ignore:Session.login_data")
def test_the_url_signs_in_to_the_mail_server():
    def check(server, session, envelope, mechanism, given):
        return AuthResult(success=(given.login, given.password) == (b"me@example.com", b"p/ss"), handled=False)

    with MailServer(authenticator=check, auth_required=True, auth_require_tls=False) as mail:
        run(
            "from django.core.mail import send_mail; send_mail('Hello', '', None, ['you@example.com'])",
            EMAIL_URL=f"smtp://me%40example.com:p%2Fss@{HOST}:{mail.port}",
            BERTH_URL="https://berth.example.com",
        )
    assert [message["From"] for message in mail.messages] == ["Berth <berth@berth.example.com>"]
