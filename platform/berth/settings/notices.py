from urllib.parse import urlsplit

from berth.settings.environment import BERTH_URL, env, server_url

BERTH_NOTICE_DAYS = env.int("BERTH_NOTICE_DAYS", 30)
BERTH_NOTICE_TIMEOUT = 15  # Seconds for a mail server or a webhook's receiver to answer.

_email = env.email_url("EMAIL_URL") if server_url("EMAIL_URL") else {}
BERTH_EMAIL_ON = bool(_email)
EMAIL_BACKEND = _email.get("EMAIL_BACKEND", "django.core.mail.backends.dummy.EmailBackend")
EMAIL_USE_TLS = _email.get("EMAIL_USE_TLS", False)
EMAIL_USE_SSL = _email.get("EMAIL_USE_SSL", False)
EMAIL_HOST = _email.get("EMAIL_HOST") or ""
EMAIL_PORT = _email.get("EMAIL_PORT") or (465 if EMAIL_USE_SSL else 587 if EMAIL_USE_TLS else 25)
EMAIL_HOST_USER = _email.get("EMAIL_HOST_USER") or ""
EMAIL_HOST_PASSWORD = _email.get("EMAIL_HOST_PASSWORD") or ""
DEFAULT_FROM_EMAIL = env.str("BERTH_EMAIL_FROM", "") or f"Berth <berth@{urlsplit(BERTH_URL).hostname}>"
