from urllib.parse import urlsplit

from csp.constants import NONE, SELF

from berth.home import stored_secret_key
from berth.settings.environment import BERTH_HOME, BERTH_URL, env

SECRET_KEY = env.str("BERTH_SECRET_KEY", "") or stored_secret_key(BERTH_HOME)
SECRET_KEY_FALLBACKS = env.list("BERTH_OLD_SECRET_KEYS", default=[])
DEBUG = env.bool("BERTH_DEBUG", False)

# How many proxies in front of Berth append to X-Forwarded-For. With none, that header is not believed.
BERTH_PROXY_COUNT = env.int("BERTH_PROXY_COUNT", 0)

_address = urlsplit(BERTH_URL)
ALLOWED_HOSTS = ["127.0.0.1", "localhost", "[::1]", _address.hostname, *env.list("BERTH_ALLOWED_HOSTS", default=[])]
CSRF_TRUSTED_ORIGINS = [f"{_address.scheme}://{_address.netloc}"]
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = _address.scheme == "https"

CONTENT_SECURITY_POLICY = {
    "EXCLUDE_URL_PREFIXES": ["/admin/"],  # The admin theme's scripts need eval.
    "DIRECTIVES": {
        "default-src": [SELF],
        "img-src": [SELF, "data:"],
        "object-src": [NONE],
        "base-uri": [NONE],
        "form-action": [SELF],
        "frame-ancestors": [NONE],
    },
}

# Other sites' pages sign in with a token. Cookies never cross, so listing an origin gives it no one's session.
CORS_ALLOWED_ORIGINS = env.list("BERTH_CORS_ORIGINS", default=[])
CORS_URLS_REGEX = r"^/api/"
CORS_ALLOW_HEADERS = ["accept", "authorization", "content-type", "idempotency-key"]
CORS_EXPOSE_HEADERS = ["Content-Disposition", "Location"]
