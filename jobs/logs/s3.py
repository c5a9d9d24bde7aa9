"""Needs the `s3` extra. The address and the keys come from boto's own variables, such as AWS_ENDPOINT_URL."""

from typing import Any

from botocore.config import Config
from storages.backends.s3 import S3Storage


class LogBucket(S3Storage):  # type: ignore[misc]
    def get_default_settings(self) -> dict[str, Any]:
        # By default boto waits a minute, five times over, which would hold a request or a worker slot as long.
        impatient = Config(connect_timeout=5, read_timeout=15, retries={"total_max_attempts": 2})
        return {**super().get_default_settings(), "client_config": impatient}
