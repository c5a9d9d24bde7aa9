import runpy

import pytest

from berth.settings import backends, environment, security

URLS = [(backends, "DATABASE_URL", "mysql"), (environment, "REDIS_URL", "redis"), (backends, "EMAIL_URL", "smtp")]


@pytest.mark.parametrize(("module", "name", "scheme"), URLS)
@pytest.mark.parametrize("password", ["hush/up", "1234/hush", "hush#up", "hush?up", "[hush", "a@hush/up"])
def test_a_password_that_breaks_its_url_is_refused_without_being_quoted(monkeypatch, module, name, scheme, password):
    monkeypatch.setenv(name, f"{scheme}://berth:{password}@server/0")
    with pytest.raises(SystemExit, match=f"{name} is not a URL") as refusal:
        runpy.run_path(module.__file__)
    assert "hush" not in str(refusal.value)


@pytest.mark.parametrize(
    ("url", "part", "value"),
    [
        ("mysql://berth:hush%2Fup%23@db:3306/berth", "PASSWORD", "hush/up#"),
        ("mysql://berth:hush@up@db/berth", "PASSWORD", "hush@up"),
        ("sqlite:////srv/a@b/berth.db", "NAME", "/srv/a@b/berth.db"),
    ],
)
def test_a_sound_url_is_read(monkeypatch, url, part, value):
    monkeypatch.setenv("DATABASE_URL", url)
    assert runpy.run_path(backends.__file__)["DATABASES"]["default"][part] == value


def test_a_secret_may_begin_with_a_dollar_sign(monkeypatch):
    key = "$" + "abcdefgh" * 7
    for name in ("BERTH_SECRET_KEY", "BERTH_OLD_SECRET_KEYS", "BERTH_METRICS_TOKEN"):
        monkeypatch.setenv(name, key)
    read = runpy.run_path(security.__file__) | runpy.run_path(backends.__file__)
    assert (read["SECRET_KEY"], read["SECRET_KEY_FALLBACKS"], read["BERTH_METRICS_TOKEN"]) == (key, [key], key)


@pytest.mark.parametrize(
    ("url", "given", "count"), [("https://b.test", "", 1), ("https://b.test", "2", 2), ("http://b.test", "", 0)]
)
def test_an_https_address_means_that_there_is_a_proxy(monkeypatch, url, given, count):
    monkeypatch.setattr(environment, "BERTH_URL", url)
    monkeypatch.setenv("BERTH_PROXY_COUNT", given)
    assert runpy.run_path(security.__file__)["BERTH_PROXY_COUNT"] == count
