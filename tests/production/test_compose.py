"""Checks the Compose files with `docker compose config`. No container is started."""

import json
import os
import re
import shutil
import subprocess

import pytest

from runner.registry import DEFAULT_QUEUE, dedicated_queues
from tests.support import programs
from tests.support.processes import ROOT

pytestmark = pytest.mark.compose
WORKERS = ("worker", "collector", "planner")
REAL_CLUSTER = ("-f", "docker-compose.yml", "-f", "deploy/real-cluster.yml")


@pytest.fixture
def checkout(tmp_path):
    """Copies the files, so that a developer's own .env is neither read nor changed."""
    shutil.copy(ROOT / "docker-compose.yml", tmp_path)
    shutil.copytree(ROOT / "deploy", tmp_path / "deploy")
    return tmp_path


def config(checkout, *options, **variables):
    clean = {name: value for name, value in os.environ.items() if not re.match("BERTH_|COMPOSE_", name)}
    command = [*programs.compose(), *options, "config", "--format", "json"]
    return subprocess.run(command, cwd=checkout, env=clean | variables, capture_output=True, text=True)


def stack(checkout, *options, **variables):
    subprocess.run([checkout / "deploy/write-env"], check=True)
    done = config(checkout, *options, **variables)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def published(services):
    return [(name, port["host_ip"]) for name, service in services.items() for port in service.get("ports", ())]


def mounts(service):
    return {volume["target"]: volume["source"] for volume in service["volumes"]}


def test_there_is_no_default_password(checkout):
    refusal = config(checkout)
    assert refusal.returncode != 0
    assert "run deploy/write-env first" in refusal.stderr


def test_passwords_are_generated_once_and_reach_both_ends(checkout):
    services = stack(checkout)["services"]
    database, redis = services["db"]["environment"]["MARIADB_PASSWORD"], services["redis"]["command"][-1]
    assert len(database) == len(redis) == 64
    assert database != redis
    assert services["worker"]["environment"]["DATABASE_URL"] == f"mysql://berth:{database}@db:3306/berth"
    assert services["worker"]["environment"]["REDIS_URL"] == f"redis://:{redis}@redis:6379/0"
    assert (checkout / ".env").stat().st_mode & 0o777 == 0o600
    assert stack(checkout)["services"] == services


def test_the_demo_stack_shares_a_home_and_a_loopback(checkout):
    services = stack(checkout)["services"]
    assert published(services) == [("loopback", "127.0.0.1")]
    for name in ("web", *WORKERS, "beat", "sandbox"):
        assert mounts(services[name]) == {"/var/lib/berth": "home"}
        assert services[name]["depends_on"]["migrate"]["condition"] == "service_completed_successfully"
    assert {services[name]["network_mode"] for name in ("web", *WORKERS, "sandbox")} == {"service:loopback"}
    assert {name for name in services if "healthcheck" in services[name]} == {"db", "redis", "web", *WORKERS, "beat"}


def test_a_real_cluster_gets_no_sandbox_and_none_of_the_demos_data(checkout):
    real = stack(checkout, *REAL_CLUSTER, "--profile", "tools", BERTH_SITE=str(checkout), BERTH_URL="https://b.test")
    services = real["services"]
    assert set(services) == {"db", "redis", "migrate", "web", *WORKERS, "beat", "apply"}
    assert published(services) == [("web", "127.0.0.1")]
    for name in ("web", *WORKERS, "apply"):
        assert mounts(services[name]) == {"/var/lib/berth": "home", "/etc/berth": str(checkout)}
        assert "network_mode" not in services[name]
    for name in services.keys() - {"db", "redis"}:
        given = services[name]["environment"]
        assert (given["BERTH_PRODUCTION"], len(given["BERTH_SECRET_KEY"])) == ("1", 64)
        assert given["BERTH_LOG_STORAGE"].startswith("/var/lib/berth/")
    for name, volume in stack(checkout)["volumes"].items():
        assert volume["name"] != real["volumes"][name]["name"]


def test_every_queue_has_a_service_of_its_own(checkout):
    services = stack(checkout)["services"]
    options = [word for name in WORKERS for word in services[name]["command"] if word.startswith("--queues=")]
    assert sorted(options) == sorted(f"--queues={queue}" for queue in (DEFAULT_QUEUE, *dedicated_queues()))


def test_settings_in_the_env_file_reach_the_pages_and_the_workers(checkout):
    given = {"EMAIL_URL": "smtp+tls://mail.example.com", "BERTH_EMAIL_FROM": "Berth <berth@example.com>"}
    (checkout / ".env").write_text("".join(f"{name}={value}\n" for name, value in given.items()))
    services = stack(checkout)["services"]
    for name in ("web", "worker"):
        assert services[name]["environment"].items() >= given.items()
