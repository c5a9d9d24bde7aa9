"""Chooses English or Simplified Chinese from the usual variables. The server is asked for the same language."""

import gettext as catalogues
import os
from pathlib import Path

_WANTED = next(filter(None, map(os.environ.get, ("LANGUAGE", "LC_ALL", "LC_MESSAGES", "LANG"))), "")
LANGUAGE = "zh-Hans" if _WANTED.lower().startswith("zh") else "en"

_catalogue = catalogues.translation(
    "berth", Path(__file__).parent / "locale", [LANGUAGE.replace("-", "_")], fallback=True
)
gettext = _catalogue.gettext
