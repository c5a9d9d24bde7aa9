"""The database, and where jobs' logs are kept."""

from pathlib import Path
from typing import Any

from berth.settings.certificates import verified_database_options
from berth.settings.environment import BERTH_HOME, BERTH_PRODUCTION, env, refuse_to_start, server_url

BERTH_LOG_JOB_BYTES = env.int("BERTH_LOG_JOB_MIB", 1024) * 2**20
BERTH_LOG_DAYS = env.int("BERTH_LOG_DAYS", 90)
BERTH_LOG_FOLLOWERS = env.int("BERTH_LOG_FOLLOWERS", 200)
BERTH_LOG_S3_ADDRESSING = env.str("BERTH_LOG_S3_ADDRESSING", "")
if BERTH_LOG_S3_ADDRESSING not in ("", "virtual", "path"):
    refuse_to_start("BERTH_LOG_S3_ADDRESSING must be virtual or path, or be left unset.")


def _log_storage() -> dict[str, Any]:
    place = env.str("BERTH_LOG_STORAGE", "")
    if BERTH_PRODUCTION and not place.startswith(("/", "s3://")):
        refuse_to_start("set BERTH_LOG_STORAGE to s3://BUCKET/PREFIX, or to /a/folder that all its processes share.")
    place = place or str(BERTH_HOME / "logs")
    if not place.startswith("s3://"):
        folder = {"location": Path(place).expanduser(), "file_permissions_mode": 0o600}
        return {"BACKEND": "django.core.files.storage.FileSystemStorage", "OPTIONS": folder}
    bucket, _, prefix = place.removeprefix("s3://").partition("/")
    options = {"bucket_name": bucket, "location": prefix.strip("/")}
    return {"BACKEND": "jobs.logs.s3.LogBucket", "OPTIONS": options}


STORAGES = {
    "default": {"BACKEND": "django.core.files.storage.FileSystemStorage"},
    "staticfiles": {"BACKEND": "django.contrib.staticfiles.storage.StaticFilesStorage"},
    "logs": _log_storage(),
}


def _database() -> dict[str, Any]:
    url = server_url("DATABASE_URL")
    database = (
        env.db_url_config(url) if url else {"ENGINE": "django.db.backends.sqlite3", "NAME": BERTH_HOME / "berth.db"}
    )
    if "sqlite" in database["ENGINE"]:
        # SQLite has no row locks. Taking the write lock as a transaction begins stands in for them.
        pragmas = "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL"
        options = {"transaction_mode": "IMMEDIATE", "timeout": 30, "init_command": pragmas}
    else:
        options = {"charset": "utf8mb4", "connect_timeout": 10, "init_command": "SET sql_mode='STRICT_ALL_TABLES'"}
        database["OPTIONS"] = verified_database_options(database.get("OPTIONS", {}))
    return {
        **database,
        "OPTIONS": options | database.get("OPTIONS", {}),
        "CONN_MAX_AGE": 60,
        "CONN_HEALTH_CHECKS": True,
    }


DATABASES = {"default": _database()}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
