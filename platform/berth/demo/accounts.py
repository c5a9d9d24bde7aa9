"""The demo's sign-ins. Their passwords are generated, and kept so that every start can print them."""

import json
import os
import secrets
from pathlib import Path

from django.conf import settings

from accounts.models import User

ACCOUNTS = {
    "researcher": "quota enough for distributed jobs",
    "student": "small quotas, which limit the sizes on offer",
    "lead": "manages both projects",
    "admin": "administrator; everything is editable under /admin/",
}
_UNMISTAKABLE = "abcdefghjkmnpqrstuvwxyz23456789"


def passwords_generate() -> None:
    kept = {}
    for user in User.objects.filter(username__in=ACCOUNTS):
        password = "".join(secrets.choice(_UNMISTAKABLE) for _ in range(14))
        user.set_password(password)
        user.save(update_fields=["password"])
        kept[user.username] = {"password": password, "hash": user.password}
    _file().unlink(missing_ok=True)
    with os.fdopen(os.open(_file(), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as stream:
        json.dump(kept, stream)


def sign_in_table() -> list[str]:
    try:
        kept = json.loads(_file().read_text())
    except (OSError, ValueError):
        kept = {}
    users = {user.username: user for user in User.objects.filter(username__in=ACCOUNTS, is_active=True)}
    return [_line(users[name], kept.get(name)) for name in ACCOUNTS if name in users]


def _line(user: User, kept: dict[str, str] | None) -> str:
    # Comparing hashes first spares each start a second or two of hashing.
    if kept and (kept["hash"] == user.password or user.check_password(kept["password"])):
        return f"  {user.username:<10}  {kept['password']}  {ACCOUNTS[user.username]}"
    state = "(changed)" if kept else "(not kept)"
    return f"  {user.username:<10}  {state:<14}  `berth-admin invite {user.username}` with this BERTH_HOME resets it"


def _file() -> Path:
    return Path(settings.BERTH_HOME) / "demo-passwords.json"
