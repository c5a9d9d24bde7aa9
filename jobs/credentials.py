"""Recognises tokens, keys and passwords: by a variable's name, or by the form that their issuers give them."""

import re
from collections.abc import Iterator
from functools import lru_cache

HIDDEN = "[hidden credential]"
SHORTEST_SEARCHED = 8  # Replacing a shorter value wherever it occurs would give it away, and spoil the text.

_PASSWORD = re.compile(r"(PASSWORD|PASSWD|PASSPHRASE|PASSCODE)S?\d*$|_PWD$|^(?!PASS$)(?:\w*_)?PASS$|^SSHPASS$")
_TOKEN = re.compile(
    r"(TOKEN|SECRET|CREDENTIAL)\d*(_|$)"
    r"|(API|ACCESS|ACCOUNT|APP|AUTH|CLIENT|DEPLOY|ENCRYPTION|LICENSE|MASTER|PRIVATE|SECRET|SIGNING|SSH)_?KEYS?\d*(_|$)"
    r"|(^|_)(CREDENTIALS|CREDS|SECRETS|AUTHORIZATION|COOKIE)(_|$)"
)
# These also have everyday meanings, as in SORT_KEY=loss, so the value must look random too.
_PERHAPS_TOKEN = re.compile(r"(^|_)(KEYS?|TOKENS|AUTH|PAT|JWT|SAS|AK|SK|BEARER|SIGNATURE|PASS|PW)\d*(_|$)")
_NOT_THE_SECRET = re.compile(
    r"_(FILE|PATH|DIR|NAME|IDS?|URL|URI|ENDPOINT|TYPE|COLUMN|FIELD|LIMIT|COUNT|BUDGET|LENGTH|LEN|SIZE|MODE)$"
    r"|(^|_)(BOS|EOS|EOT|PAD|UNK|SEP|CLS|MASK|STOP|START|END|IMAGE|SPECIAL|PLACEHOLDER|INITIALIZER)_TOKEN$"
)
_SWITCH = re.compile(r"(?i)|[01]|true|false|yes|no|on|off|none|null")
_AMOUNT_OR_PATH = re.compile(r"[\d.,_e+-]{1,12}[kKMB]?|(~|\.{1,2})?/[\w./-]{0,30}\.\w{1,5}|<.*>|\[\w+\]")
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w.+/=:~-]*[A-Za-z0-9]{16}[\w.+/=:~-]*|[A-Z0-9]{20}", re.ASCII)

# In each, the one group that matched is the credential.
_KNOWN_FORMS = re.compile(
    r"""
    (?<![\w-])(
        hf_[A-Za-z0-9]{20,}+                            # Hugging Face
      | wandb_v1_\w{20,}+
      | sk-(?=[\w-]{0,60}[A-Za-z0-9]{16})[\w-]{20,}+    # OpenAI, Anthropic, DeepSeek and others
      | gh[pousr]_[A-Za-z0-9]{20,}+ | github_pat_\w{20,}+ | gl(?:pat|dt)-[\w.-]{20,}+
      | (?:AKIA|ASIA)[A-Z0-9]{16}\b | LTAI[A-Za-z0-9]{12,}+ | AKID[A-Za-z0-9]{28,}+ | AIza[\w-]{35}  # Clouds
      | nvapi-[\w-]{20,}+ | dckr_pat_[\w-]{20,}+ | xox[abeprs]-[\w-]{10,}+
      | berth_[0-9a-f]{48} | whsec_[\w+/=]{20,}+
      | eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+              # JSON Web Tokens
    )
  | (-----BEGIN\ [A-Z\ ]{0,20}PRIVATE\ KEY-----(?s:.*?)(?:-----END\ [A-Z\ ]{0,20}PRIVATE\ KEY-----|\Z))
  | ://[^\s/:@]{0,200}:([^\s/@$`{'"][^\s/@]{0,500})@   # A password in an address
  | ://([0-9a-f]{32,64})@
  | (?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks|/open-apis/bot/v2/hook)/([\w/-]{16,}+)
  | [?&](?i:sig|key|(?:x-amz-|x-goog-)?signature)=([\w%.+/=-]{16,}+)
  | \b(?:Bearer|Basic)\ (?=[A-Za-z]{0,60}\d)([\w.~+/=-]{16,}+)
  | \bwandb\ login\ (?:--[\w-]++\ )?((?:local-)?[0-9a-f]{40})
    """,
    re.VERBOSE | re.ASCII,
)
# NAME=value, "name": "value" and --name value, where the value is written out rather than computed.
_ASSIGNMENT = re.compile(
    r"""
    (?<![\w-])(?:--(?P<option>[\w-]{2,80}+)\ ++|(?P<name>[\w-]{2,80}+)(?:\ ?=\ ?|["']:\ ?|:\ ))
    (?=["']?(?P<value>[\w+][\w.+/=@!#%^*~:-]{7,999}+)(?![(\[{$]))
    """,
    re.VERBOSE | re.ASCII,
)


def is_credential(name: str, value: str) -> bool:
    """Whether a variable is one, or holds one."""
    return _is_named_as_one(name, value) or next(credentials_in(value), None) is not None


def credentials_in(text: str) -> Iterator[str]:
    """Those written out in a command, a script or an address."""
    return (text[start:end] for start, end in _spans(text))


@lru_cache(maxsize=32)  # The jobs of an array have the same command.
def hide_credentials(text: str) -> str:
    parts, shown_from = [], 0
    for start, end in sorted(_spans(text)):
        if start >= shown_from:
            parts += [text[shown_from:start], HIDDEN]
        shown_from = max(shown_from, end)
    return "".join(parts) + text[shown_from:]


def _spans(text: str) -> Iterator[tuple[int, int]]:
    for match in _KNOWN_FORMS.finditer(text):
        yield match.span(match.lastindex or 0)
    for match in _ASSIGNMENT.finditer(text):
        name, value = match["option"] or match["name"], match["value"]
        # Code is full of `token=next_token`, so a word without a digit counts only as an option's or a variable's.
        is_literal = any(map(str.isdigit, value)) or (("." not in value) and (name.isupper() or match["option"]))
        if is_literal and _is_named_as_one(name, value):
            yield match.span("value")


def _is_named_as_one(name: str, value: str) -> bool:
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|-+", "_", name).upper().lstrip("_")
    if _SWITCH.fullmatch(value) or _NOT_THE_SECRET.search(name):
        return False
    if _PASSWORD.search(name):
        return not (name.endswith("_PASS") and len(value) < 4)  # NUM_PASS=3
    if _TOKEN.search(name):
        return not _AMOUNT_OR_PATH.fullmatch(value)
    return bool(_PERHAPS_TOKEN.search(name) and len(value) <= 1000 and _RANDOM.fullmatch(value))
