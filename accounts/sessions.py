"""Sessions are stored under a hash of their cookie, so that reading the database or a backup signs no one in."""

import hashlib
from typing import Any

from django.contrib.sessions.backends import db
from django.contrib.sessions.backends.base import SessionBase
from django.utils import timezone


def stored_key(cookie: str | None) -> str:
    return hashlib.sha256(str(cookie).encode(errors="replace")).hexdigest()[:40]  # The column holds 40 characters.


class SessionStore(db.SessionStore):
    def load(self) -> dict[str, Any]:
        row = self.model.objects.filter(pk=stored_key(self.session_key), expire_date__gt=timezone.now()).first()
        if row is None:
            self._session_key = None
        return self.decode(row.session_data) if row else {}

    def exists(self, session_key: str) -> bool:
        return super().exists(stored_key(session_key))

    def create_model_instance(self, data: dict[str, Any]) -> Any:
        row = super().create_model_instance(data)
        row.session_key = stored_key(row.session_key)
        return row

    def delete(self, session_key: str | None = None) -> None:
        super().delete(stored_key(session_key or self.session_key))

    # The database backend's async methods would use the cookie as the key. The base class's call the methods above.
    aload, aexists, asave, adelete = SessionBase.aload, SessionBase.aexists, SessionBase.asave, SessionBase.adelete
