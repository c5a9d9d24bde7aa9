from pathlib import Path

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
                "web.context.pause",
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
