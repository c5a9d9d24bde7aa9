"""A header that Django cannot parse is the client's error, not the server's."""

import pytest

MALFORMED = "a*0=x; a*=y"
IMPORT = "/api/v1/quotas/import"


def post_file(client, path, *, in_part="", in_content_type=""):
    body = f'--b\r\nContent-Disposition: form-data; name="file"; filename="a.csv"{in_part}\r\n\r\nx\r\n--b--\r\n'
    return client.generic("POST", path, body, content_type=f"multipart/form-data; boundary=b{in_content_type}")


def status_and_code(reply):
    return reply.status_code, reply.json()["code"]


@pytest.mark.parametrize("path", ["/api/v1/me", "/api/v1/schema"])
def test_a_malformed_accept_parameter_is_refused(lab, path):
    reply = lab.client().get(path, headers={"Accept": f"application/json; {MALFORMED}"})
    assert status_and_code(reply) == (400, "parse_error")


@pytest.mark.parametrize("path", [IMPORT, "/api/v1/scripts/parse"])
@pytest.mark.parametrize("parameter", [{"in_part": f"; {MALFORMED}"}, {"in_content_type": "; charset=idna"}])
def test_the_api_refuses_a_malformed_multipart_parameter(lab, path, parameter):
    assert status_and_code(post_file(lab.client("admin"), path, **parameter)) == (400, "parse_error")


@pytest.mark.parametrize(
    "parameter",
    [{"in_part": f"; {MALFORMED}"}, {"in_content_type": "; charset=idna"}, {"in_content_type": "; charset=hex"}],
)
def test_a_page_refuses_a_malformed_multipart_parameter(db, client, parameter):
    assert post_file(client, "/sign-in", **parameter).status_code == 400
