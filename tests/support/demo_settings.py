"""These are Berth's own settings, without the half second that checking a password is meant to take."""

from berth.settings import *  # noqa: F403

PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
