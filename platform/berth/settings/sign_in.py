from berth.settings.environment import env

AUTH_USER_MODEL = "accounts.User"
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("UserAttributeSimilarity", "MinimumLength", "CommonPassword", "NumericPassword")
]
LOGIN_URL = LOGOUT_REDIRECT_URL = "sign-in"
LOGIN_REDIRECT_URL = "/"
PASSWORD_RESET_TIMEOUT = 7 * 24 * 3600

BERTH_TOKEN_DAYS = env.int("BERTH_TOKEN_DAYS", 90)

SIGN_IN_APPS: list[str] = []
SIGN_IN_MIDDLEWARE: list[str] = []
