"""Sends requests with retries. Every request is safe to repeat: a submission carries an idempotency key."""

import time
from collections.abc import Mapping
from typing import Any

import httpx

from berth_client.credentials import Credentials
from berth_client.errors import BerthError, Unreachable, error_for
from berth_client.language import LANGUAGE
from berth_client.language import gettext as _

_FIRST_PAUSE_SECONDS, _MAX_PAUSE_SECONDS = 0.25, 10


class Transport:
    def __init__(self, credentials: Credentials, *, timeout: float, retries: int) -> None:
        self.url, self._retries = credentials.url, retries
        headers = {"Authorization": f"Bearer {credentials.token}", "Accept-Language": LANGUAGE}
        try:
            self._http = httpx.Client(base_url=f"{self.url}/api/v1/", headers=headers, timeout=timeout)
        except (httpx.InvalidURL, ImportError, ValueError, OSError) as error:  # A proxy or certificate variable is bad.
            raise self._unreachable(error) from error

    def close(self) -> None:
        self._http.close()

    def send(
        self,
        method: str,
        path: str,
        query: Mapping[str, Any] | None = None,
        *,
        retry_seconds: float = 0,
        **request: Any,
    ) -> Any:
        """Retries for at least `retry_seconds`, for example through a restart of the server."""
        params = {name: value for name, value in (query or {}).items() if value is not None}
        deadline, tried = time.monotonic() + retry_seconds, 0
        while True:
            pause = _FIRST_PAUSE_SECONDS * 2 ** min(tried, 8)
            try:
                reply = self._request(method, path, params=params, **request)
                if (asked := reply.headers.get("Retry-After", "")).isdecimal():
                    pause = max(pause, int(asked))
                return self._read_reply(reply)
            except Unreachable as error:
                if error.code == "not_berth" or (tried >= self._retries and time.monotonic() >= deadline):
                    raise
            time.sleep(min(pause, _MAX_PAUSE_SECONDS))
            tried += 1

    def _request(self, method: str, path: str, **request: Any) -> httpx.Response:
        try:
            return self._http.request(method, path, **request)
        except httpx.RequestError as error:
            raise self._unreachable(error) from error

    def _read_reply(self, reply: httpx.Response) -> Any:
        if reply.status_code == httpx.codes.NO_CONTENT:
            return None
        try:
            answer = reply.json()
        except ValueError:
            answer = None
        if not isinstance(answer, dict) or not (reply.is_success or "code" in answer):
            raise self._error_for_other_server(reply)
        if reply.is_success:
            return answer
        raise error_for(reply.status_code, answer)

    def _error_for_other_server(self, reply: httpx.Response) -> BerthError:
        status = f"HTTP {reply.status_code}"
        if reply.is_server_error or reply.status_code == httpx.codes.TOO_MANY_REQUESTS:  # A proxy has answered.
            return self._unreachable(status)
        cause = f"{status}, {reply.headers['Location']}" if reply.has_redirect_location else status
        message = _("What answers at %(url)s is not Berth's API (%(cause)s). Check the address.")
        return Unreachable("not_berth", message % {"url": self.url, "cause": cause})

    def _unreachable(self, cause: object) -> Unreachable:
        message = _("Cannot reach Berth at %(url)s (%(cause)s). Check the address and your network.")
        message %= {"url": self.url, "cause": str(cause).rstrip(".") or type(cause).__name__}
        if "CERTIFICATE_VERIFY_FAILED" in message:
            message += " " + _("If your site has a certificate authority of its own, name its file in SSL_CERT_FILE.")
        return Unreachable("unreachable", message)
