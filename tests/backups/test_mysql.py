"""Backups of MySQL itself, with its own client programs and with MariaDB's, which Berth's image has."""

import hashlib
import json
import os
import shutil
import subprocess

import pytest

from tests.commands.test_processes import PROGRAM, environment
from tests.support.programs import mysql_programs
from tests.support.servers import HOST, MySQL

pytestmark = pytest.mark.mysql

AWKWARD = "训练 🎉\n  `x` int GENERATED ALWAYS AS (1) STORED,\n'\\"
FILL = f"""
from accounts.models import Project, User
from jobs.models import Job
from resources.models import Cluster, DeviceType
Job.objects.create(
    user=User.objects.create(username="ada"), project=Project.objects.create(name="vision"),
    cluster=Cluster.objects.create(name="main", kubeconfig="/nonexistent"), device_type=DeviceType.objects.create(),
    nodes=2, devices_per_node=4, command={AWKWARD!r}, env={{"A": {AWKWARD!r}}},
)
"""


@pytest.fixture(scope="module")
def server():
    with MySQL() as server:
        yield server


def test_a_backup_restores_whichever_client_made_it_and_so_do_those_of_the_release_before(server, tmp_path):
    mariadbs = tmp_path / "mariadb"  # Debian installs them so.
    mariadbs.mkdir()
    (mariadbs / "mysqldump").symlink_to(shutil.which("mariadb-dump"))
    (mariadbs / "mysql").symlink_to(shutil.which("mariadb"))

    def admin(*arguments, programs=mariadbs, database="berth"):
        variables = {"DATABASE_URL": f"{server.url.rpartition('/')[0]}/{database}", "PATH": str(programs)}
        done = subprocess.run([PROGRAM, *arguments], env=environment(tmp_path) | variables, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()

    def client(program, *arguments, **options):
        command = [program, f"--host={HOST}", f"--port={server.port}", "--user=berth", *arguments]
        variables = os.environ | {"MYSQL_PWD": server.password}
        return subprocess.run(command, env=variables, check=True, stdout=subprocess.PIPE, **options).stdout

    def contents(database):
        server.rows(f"UPDATE {database}.jobs_job SET nodes = 3")  # This shows that the column is still generated.
        columns = server.rows(f"SHOW COLUMNS FROM {database}.jobs_job")
        return columns, server.rows(f"SELECT command, env, total_devices FROM {database}.jobs_job")

    admin("migrate")
    admin("shell", "-c", FILL)
    admin("backup", tmp_path / "by_mariadb")
    admin("backup", tmp_path / "by_mysql", programs=mysql_programs())
    old = shutil.copytree(tmp_path / "by_mariadb", tmp_path / "old")
    options = ("--default-character-set=utf8mb4", "--single-transaction", "--hex-blob", "--no-tablespaces")
    (old / "database.sql").write_bytes(dump := client(mariadbs / "mysqldump", *options, "berth"))
    listing = json.loads((old / "backup.json").read_text()) | {"database_sha256": hashlib.sha256(dump).hexdigest()}
    (old / "backup.json").write_text(json.dumps(listing))
    expected = contents("berth")
    assert (expected[1][0][0], expected[1][0][2]) == (AWKWARD, 12)

    for name, programs in (("old", mariadbs), ("by_mysql", mysql_programs())):
        server.rows(f"CREATE DATABASE {name} CHARACTER SET utf8mb4")
        admin("restore", tmp_path / name, "--exact", programs=programs, database=name)
        assert contents(name) == expected
    server.rows("CREATE DATABASE by_hand CHARACTER SET utf8mb4")
    client(mysql_programs() / "mysql", "by_hand", input=(tmp_path / "by_mariadb/database.sql").read_bytes())
    assert contents("by_hand") == expected
