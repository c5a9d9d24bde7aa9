"""The S3 log storage, which needs the `s3` extra. Boto's own variables, such as AWS_ENDPOINT_URL, configure it."""

import os
import re
from typing import Any
from urllib.parse import urlsplit

from botocore.config import Config
from django.conf import settings
from storages.backends.s3 import S3Storage

# Alibaba OSS, Huawei OBS and Tencent COS refuse a bucket in the path, where boto puts it outside AWS.
_BUCKET_IN_HOST = re.compile(
    r"(s3\.)?oss-[\w-]+\.aliyuncs\.com"
    r"|obs\.[\w-]+\.myhuaweicloud\.(com|eu)"
    r"|cos(-internal)?\.[\w-]+\.(myqcloud\.com|tencentcos\.cn)"
)


class LogBucket(S3Storage):  # type: ignore[misc]
    def get_default_settings(self) -> dict[str, Any]:
        # By default boto waits a minute, five times over, which would hold a request or a worker slot as long.
        timeouts = {"connect_timeout": 5, "read_timeout": 15, "retries": {"total_max_attempts": 2}}
        return {**super().get_default_settings(), "client_config": Config(**timeouts, **_options_for_endpoint())}


def _options_for_endpoint() -> dict[str, Any]:
    host = urlsplit(os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL", "")).hostname or ""
    options: dict[str, Any] = {}
    if style := settings.BERTH_LOG_S3_ADDRESSING or ("virtual" if _BUCKET_IN_HOST.fullmatch(host) else ""):
        options["s3"] = {"addressing_style": style}
    if host and not host.endswith((".amazonaws.com", ".amazonaws.com.cn")):
        # Many other stores refuse boto's trailing checksums. Without them, the signature covers the content.
        for name in ("request_checksum_calculation", "response_checksum_validation"):
            options[name] = os.environ.get(f"AWS_{name.upper()}", "when_required")
    return options
