"""Everything that differs between sites comes from the environment; docs/settings.md lists it."""

from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import django_stubs_ext
import environ
from csp.constants import NONE, SELF

from berth.home import prepare_home, stored_secret_key

django_stubs_ext.monkeypatch()  # Lets ModelAdmin and friends take type parameters at run time.
env = environ.Env()

BERTH_HOME = prepare_home(env.str("BERTH_HOME", "~/.berth"))
BERTH_URL = env.str("BERTH_URL", "http://127.0.0.1:8000").rstrip("/")
BERTH_TOKEN_DAYS = env.int("BERTH_TOKEN_DAYS", 90)
BERTH_GIT_IMAGE = env.str("BERTH_GIT_IMAGE", "alpine/git:v2.49.1")
REDIS_URL = env.str("REDIS_URL", "")

# Background work, for each cluster: the function, and the seconds between runs when nothing wakes it.
BERTH_DUTIES = {
    "collect": ("resources.collector.collect", 5),
    "admit": ("jobs.admission.admit", 5),
    "overflow": ("jobs.overflow.waiting.overflow", 5),
    "foresee": ("jobs.foreseeing.foresee", 5),
    "track": ("jobs.tracker.track", 2),
    "sweep": ("jobs.sweeper.sweep", 15),
    "keep_logs": ("jobs.logs.keeper.keep_logs", 2),
    "pack_logs": ("jobs.logs.packing.pack_logs", 10),
    "notify": ("jobs.news.notify", 5),
    "mirror": ("jobs.mirroring.mirror", 30),
    "sample": ("usage.sampling.sample", 60),
}
# Work that goes on until it is stopped, and the seconds between tries to take it over.
BERTH_STANDING_DUTIES = {"watch": ("resources.watcher.watch", 5)}
# Celery queues for what keeps things in memory, each meant for one process with threads. The rest goes to `celery`.
BERTH_DUTY_QUEUES = {"watch": "collector", "admit": "planner", "foresee": "planner", "overflow": "planner"}

# Up to this many open jobs in a cluster, a web process makes its own pass. Beyond, it answers from the published one.
BERTH_FEW_JOBS = env.int("BERTH_FEW_JOBS", 50)

BERTH_MIRRORS = env.bool("BERTH_MIRRORS", True)
BERTH_DEVICE_POLICY = env.bool("BERTH_DEVICE_POLICY", False)

BERTH_LOG_JOB_BYTES = env.int("BERTH_LOG_JOB_MIB", 1024) * 2**20
BERTH_LOG_DAYS = env.int("BERTH_LOG_DAYS", 90)
BERTH_LOG_FOLLOWERS = env.int("BERTH_LOG_FOLLOWERS", 200)


def _log_storage() -> dict[str, Any]:
    place = env.str("BERTH_LOG_STORAGE", "") or str(BERTH_HOME / "logs")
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

BERTH_NOTICE_DAYS = env.int("BERTH_NOTICE_DAYS", 30)
BERTH_NOTICE_TIMEOUT = 15  # Seconds for a mail server or a webhook's receiver to answer.

_email = env.email_url("EMAIL_URL") if env.str("EMAIL_URL", "") else {}
BERTH_EMAIL_ON = bool(_email)
EMAIL_BACKEND = _email.get("EMAIL_BACKEND", "django.core.mail.backends.dummy.EmailBackend")
EMAIL_USE_TLS = _email.get("EMAIL_USE_TLS", False)
EMAIL_USE_SSL = _email.get("EMAIL_USE_SSL", False)
EMAIL_HOST = _email.get("EMAIL_HOST") or ""
EMAIL_PORT = _email.get("EMAIL_PORT") or (465 if EMAIL_USE_SSL else 587 if EMAIL_USE_TLS else 25)
EMAIL_HOST_USER = _email.get("EMAIL_HOST_USER") or ""
EMAIL_HOST_PASSWORD = _email.get("EMAIL_HOST_PASSWORD") or ""
DEFAULT_FROM_EMAIL = env.str("BERTH_EMAIL_FROM", "") or f"Berth <berth@{urlsplit(BERTH_URL).hostname}>"

SECRET_KEY = env.str("BERTH_SECRET_KEY", "") or stored_secret_key(BERTH_HOME)
SECRET_KEY_FALLBACKS = env.list("BERTH_OLD_SECRET_KEYS", default=[])
DEBUG = env.bool("BERTH_DEBUG", False)

_address = urlsplit(BERTH_URL)
ALLOWED_HOSTS = ["127.0.0.1", "localhost", "[::1]", _address.hostname, *env.list("BERTH_ALLOWED_HOSTS", default=[])]
CSRF_TRUSTED_ORIGINS = [f"{_address.scheme}://{_address.netloc}"]
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = _address.scheme == "https"

INSTALLED_APPS = [
    "web",
    "unfold",
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "django_htmx",
    "lucide",
    "rest_framework",
    "drf_spectacular",
    "drf_spectacular_sidecar",
    "corsheaders",
    "auditlog",
    "berth",
    "berth.audit",
    "accounts",
    "resources",
    "quotas",
    "reservations",
    "notices",
    "jobs",
    "usage",
]

MIDDLEWARE = [
    "berth.health.HealthMiddleware",
    "corsheaders.middleware.CorsMiddleware",
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "csp.middleware.CSPMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.locale.LocaleMiddleware",
    "berth.zones.AdminZoneMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "berth.audit.origin.OriginMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
]

ROOT_URLCONF = "berth.urls"
WSGI_APPLICATION = "berth.wsgi.application"

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "web.context.simulation",
            ]
        },
    }
]


def _database() -> dict[str, Any]:
    url = env.str("DATABASE_URL", "")
    database = (
        env.db_url_config(url) if url else {"ENGINE": "django.db.backends.sqlite3", "NAME": BERTH_HOME / "berth.db"}
    )
    if "sqlite" in database["ENGINE"]:
        # SQLite has no row locks. Taking the write lock as a transaction begins stands in for them.
        pragmas = "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL"
        options = {"transaction_mode": "IMMEDIATE", "timeout": 30, "init_command": pragmas}
    else:
        options = {"charset": "utf8mb4", "connect_timeout": 10, "init_command": "SET sql_mode='STRICT_ALL_TABLES'"}
    return {
        **database,
        "OPTIONS": options | database.get("OPTIONS", {}),
        "CONN_MAX_AGE": 60,
        "CONN_HEALTH_CHECKS": True,
    }


DATABASES = {"default": _database()}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

AUTH_USER_MODEL = "accounts.User"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("UserAttributeSimilarity", "MinimumLength", "CommonPassword", "NumericPassword")
]
LOGIN_URL = LOGOUT_REDIRECT_URL = "sign-in"
LOGIN_REDIRECT_URL = "/"
PASSWORD_RESET_TIMEOUT = 7 * 24 * 3600

LANGUAGE_CODE = "en"
LANGUAGES = [("en", "English"), ("zh-hans", "简体中文")]
LOCALE_PATHS = [Path(__file__).parent / "locale"]
TIME_ZONE = "UTC"

# Assets are served from the installed packages, so there is no collectstatic step.
STATIC_URL = "/static/"
WHITENOISE_USE_FINDERS = True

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

# berth/audit/tracked.py lists what is recorded.
AUDITLOG_LOGENTRY_MODEL = "audit.Entry"
AUDITLOG_STORE_JSON_CHANGES = True
AUDITLOG_USE_FK_STRING_REPRESENTATION = True

UNFOLD = {
    "SITE_TITLE": "Berth",
    "SITE_HEADER": "Berth",
    "SITE_SYMBOL": "anchor",
    "COLORS": {
        "primary": {
            "50": "#eef3ff",
            "100": "#dce6ff",
            "200": "#bfd1fe",
            "300": "#94b2fc",
            "400": "#6690f7",
            "500": "#3d6deb",
            "600": "#2757d6",
            "700": "#2046ad",
            "800": "#1f3c8b",
            "900": "#1e346e",
            "950": "#162145",
        }
    },
}

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [
        "accounts.authentication.BearerAuthentication",
        "rest_framework.authentication.SessionAuthentication",
    ],
    "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAuthenticated"],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
    "DEFAULT_PARSER_CLASSES": ["berth.api.parsers.JSONParser"],
    "DEFAULT_SCHEMA_CLASS": "berth.api.schema.ProblemAwareSchema",
    "EXCEPTION_HANDLER": "berth.api.problems.handle_exception",
    "TEST_REQUEST_DEFAULT_FORMAT": "json",
}
SPECTACULAR_SETTINGS = {
    "TITLE": "Berth",
    "DESCRIPTION": "Submit GPU and NPU training jobs to Kubernetes with Volcano.",
    "VERSION": "1",
    "OAS_VERSION": "3.1.0",
    "SWAGGER_UI_DIST": "SIDECAR",
    "SWAGGER_UI_FAVICON_HREF": "/static/web/favicon.svg",
    "SWAGGER_UI_SETTINGS": {"validatorUrl": None},
    "SCHEMA_PATH_PREFIX": "/api/v1",
    "SERVE_INCLUDE_SCHEMA": False,
    "COMPONENT_SPLIT_REQUEST": True,
    "ENUM_NAME_OVERRIDES": {
        "AuditAction": "berth.audit.models.ACTIONS",
        "AuditSource": "berth.audit.origin.Source",
        "BatchSystem": "jobs.models.BatchSystem",
        "DeviceKind": "resources.models.DEVICE_KINDS",
        "Framework": "jobs.models.Framework",
        "VolumeKind": "jobs.models.VolumeKind",
        "JobKind": "jobs.models.JOB_KINDS",
        "ReservationPurpose": "reservations.models.Purpose",
        "JobState": "jobs.states.State",
        "DeliveryEvent": "notices.codes.Event",
        "DeliveryFault": "notices.codes.Fault",
        "DeliveryState": "notices.codes.DeliveryState",
        "NoticeEvent": "notices.codes.JOB_EVENTS",
    },
}

CELERY_BROKER_URL = REDIS_URL
CELERY_BROKER_TRANSPORT_OPTIONS = {"socket_timeout": 2, "socket_connect_timeout": 2}
CELERY_BROKER_CONNECTION_MAX_RETRIES = None
CELERY_TASK_IGNORE_RESULT = True
# A worker that is given no --queues serves all of these.
CELERY_TASK_QUEUES = {name: {"exchange": name, "routing_key": name} for name in ("celery", *BERTH_DUTY_QUEUES.values())}
CELERY_TASK_TIME_LIMIT = 600
CELERY_WORKER_PREFETCH_MULTIPLIER = 1
CELERY_WORKER_HIJACK_ROOT_LOGGER = False
CELERY_BEAT_SCHEDULER = "celery.beat:Scheduler"  # The schedule is fixed, so it needs no file.
CELERY_BEAT_SCHEDULE = {
    name: {
        "task": "resources.tasks.start_duty",
        "args": [name],
        "schedule": every,
        "options": {"expires": every * 2, "queue": BERTH_DUTY_QUEUES.get(name)},
    }
    for name, (_, every) in (BERTH_DUTIES | BERTH_STANDING_DUTIES).items()
}

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(name)s: %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["stderr"], "level": env.str("BERTH_LOG_LEVEL", "INFO")},
    "loggers": {
        "django": {"handlers": []},
        "django.request": {"level": "ERROR"},
        "celery": {"level": "WARNING"},
        "urllib3": {"level": "ERROR"},
    },
}
