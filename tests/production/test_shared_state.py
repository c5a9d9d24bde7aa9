"""Each change of settings stands for another process on the same database."""

import shutil
from io import StringIO

import pytest
from django.core.management import CommandError, call_command

from berth.server.supervisor import require_shared_state

pytestmark = pytest.mark.django_db(transaction=True)  # Starting closes the connection.


@pytest.fixture
def use_logs(settings, tmp_path):
    """Switches the log folder, after a first process has started with the folder `first`."""

    def use(folder):
        settings.STORAGES = {"logs": settings.STORAGES["logs"] | {"OPTIONS": {"location": tmp_path / folder}}}

    settings.BERTH_PRODUCTION = True
    use("first")
    require_shared_state()
    return use


def refusal():
    try:
        require_shared_state()
    except SystemExit as error:
        return str(error)
    return ""


def test_log_storage_is_known_by_its_content_not_by_its_name(use_logs, tmp_path):
    shutil.move(tmp_path / "first", tmp_path / "moved")
    assert "BERTH_LOG_STORAGE lacks berth-marker-" in refusal()
    report = StringIO()
    with pytest.raises(CommandError):
        call_command("doctor", stdout=report)
    assert "berth-admin adopt log-storage" in report.getvalue()
    use_logs("moved")
    assert refusal() == ""


def test_a_new_key_needs_the_old_one_beside_it_once(use_logs, settings):
    old, settings.SECRET_KEY = settings.SECRET_KEY, "new"
    assert "BERTH_SECRET_KEY is not the key" in refusal()
    settings.SECRET_KEY_FALLBACKS = [old]
    assert refusal() == ""
    settings.SECRET_KEY_FALLBACKS = []
    assert refusal() == ""
    settings.SECRET_KEY = old
    assert "BERTH_SECRET_KEY is not the key" in refusal()


@pytest.mark.parametrize("order", [("secret-key", "log-storage"), ("log-storage", "secret-key")])
def test_what_is_lost_is_replaced_only_on_request(use_logs, settings, order):
    settings.SECRET_KEY = "new"
    use_logs("second")
    call_command("adopt", order[0], stdout=StringIO())
    assert f"berth-admin adopt {order[1]}" in refusal()
    call_command("adopt", order[1], stdout=StringIO())
    assert refusal() == ""


def test_outside_production_nothing_is_required(use_logs, settings):
    settings.BERTH_PRODUCTION, settings.SECRET_KEY = False, "new"
    use_logs("second")
    assert refusal() == ""


def test_the_demos_accounts_never_reach_production(use_logs):
    with pytest.raises(CommandError, match="does not run in production"):
        call_command("demo", port=0)
