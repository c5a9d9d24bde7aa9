"""The API, the limits on requests, and the pages."""

from importlib.metadata import distribution
from pathlib import Path

from berth.settings.environment import env

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [
        "accounts.authentication.BearerAuthentication",
        "rest_framework.authentication.SessionAuthentication",
    ],
    "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAuthenticated"],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
    "DEFAULT_PARSER_CLASSES": ["core.api.serializers.JSONParser"],
    "DEFAULT_CONTENT_NEGOTIATION_CLASS": "core.api.serializers.ContentNegotiation",
    "DEFAULT_SCHEMA_CLASS": "core.api.schema.ProblemAwareSchema",
    "EXCEPTION_HANDLER": "core.api.problems.handle_exception",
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
        "AuditAction": "core.audit.models.ACTIONS",
        "AuditSource": "core.audit.origin.Source",
        "BatchSystem": "jobs.models.BatchSystem",
        "ChangeAction": "core.audit.models.CHANGE_ACTIONS",
        "DeviceKind": "resources.models.DEVICE_KINDS",
        "EntryKind": "jobs.api.files.serializers.ENTRY_KINDS",
        "Framework": "jobs.models.Framework",
        "RunOn": "jobs.models.RunOn",
        "VolumeKind": "jobs.models.VolumeKind",
        "JobKind": "jobs.models.JOB_KINDS",
        "ReservationPurpose": "reservations.models.Purpose",
        "JobState": "jobs.codes.State",
        "DeliveryEvent": "notices.models.Event",
        "DeliveryFault": "notices.models.DeliveryErrorCode",
        "DeliveryState": "notices.models.DeliveryState",
        "NoticeEvent": "notices.models.OPTIONAL_EVENTS",
    },
}

# docs/limits.md lists these limits.
BERTH_REQUESTS_PER_MINUTE = max(0, env.int("BERTH_REQUESTS_PER_MINUTE", 12_000))
BERTH_QUEUED_JOBS_PER_USER = max(0, env.int("BERTH_QUEUED_JOBS_PER_USER", 20_000))
DATA_UPLOAD_MAX_MEMORY_SIZE = 5 * 2**19
BERTH_UPLOAD_BYTES = 32 * 2**20  # The body of a request that uploads files or a snapshot.
DATA_UPLOAD_MAX_NUMBER_FIELDS = 10_000  # A project's admin page sends several for each member.
DATA_UPLOAD_MAX_NUMBER_FILES = 10

# These limits apply to each web process.
BERTH_REQUEST_THREADS = 8
BERTH_DOWNLOAD_THREADS = 4
BERTH_TRANSFER_THREADS = 12
BERTH_UPLOADS_PER_USER = 4
BERTH_CONNECTIONS = 4000
BERTH_JOB_CONNECTIONS_PER_USER = 1000  # Shells, forwarded connections and requests to links.

BERTH_HEADER_BYTES = 64 * 1024  # All the headers of a request.
BERTH_ARRIVING_BYTES = 512 * 2**20  # All the bodies that are still being received.

BERTH_HEADER_SECONDS = 30
BERTH_BODY_SECONDS = 300
BERTH_SEND_SECONDS = 300  # A client has this long to read the next block of a reply.


TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "web.context_processors.banners",
            ]
        },
    }
]
CSRF_FAILURE_VIEW = "web.access.csrf_failure"

LANGUAGE_CODE = "en"
LANGUAGES = [("en", "English"), ("zh-hans", "简体中文")]
LOCALE_PATHS = [Path(__file__).parents[1] / "locale"]
TIME_ZONE = "UTC"

# Assets are served from the installed packages, so there is no collectstatic step.
STATIC_URL = "/static/"
WHITENOISE_USE_FINDERS = True
STATICFILES_DIRS = [
    ("xterm", distribution("trame-xterm").locate_file("trame_xterm/module/serve")),
    ("vue", distribution("trame-client").locate_file("trame_client/module/vue3-www")),
]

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
