"""Finds tokens, keys and passwords in a job's fields, and hides them from everyone but the job's owner.

A credential is recognised by a variable's name, or by the format that its issuer gives it. A variable that looks like
one is private: in a job's or a template's stored `env`, its value is `{"encrypted": ...}`. Every other value is text.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from django.views.decorators.debug import sensitive_variables

from accounts.secrets import decrypt, encrypt
from jobs.codes import RunCode
from planning.reasons import Reason, reason

HIDDEN = "[hidden credential]"
MIN_SEARCHED_LENGTH = 8  # Replacing a shorter value wherever it occurs would give it away, and spoil the text.
MAX_PRIVATE_VARIABLES = 100  # A job has at most this many. Each is decrypted whenever its owner lists the job.

StoredVariables = Mapping[str, Any]

_PASSWORD = re.compile(r"(PASSWORD|PASSWD|PASSPHRASE|PASSCODE)S?\d*(_|$)|_PWD$|^SSHPASS$")
_PERHAPS_PASSWORD = re.compile(r"_(PASS|PW)$")  # A short value does not count, as in NUM_PASS=3.
_TOKEN = re.compile(
    r"(TOKEN|SECRET|CREDENTIAL)\d*(_|$)"
    r"|(API|ACCESS|ACCOUNT|APP|AUTH|CLIENT|DEPLOY|ENCRYPTION|LICENSE|MASTER|PRIVATE|SECRET|SIGNING|SSH)_?KEYS?\d*(_|$)"
    r"|(^|_)(CREDENTIALS|CREDS|SECRETS|AUTHORIZATION|COOKIE)(_|$)"
)
# These names also have everyday meanings, as in SORT_KEY=loss, so the value must look random too.
_PERHAPS_TOKEN = re.compile(r"(^|_)(KEYS?|TOKENS|AUTH|PAT|JWT|SAS|AK|SK|BEARER|SIGNATURE|PASS|PW)\d*(_|$)")
_NOT_THE_SECRET = re.compile(
    r"_(FILE|PATH|DIR|NAME|IDS?|URL|URI|ENDPOINT|TYPE|COLUMN|FIELD|LIMIT|COUNT|BUDGET|LENGTH|LEN|SIZE|MODE|STDIN)$"
    r"|(^|_)(BOS|EOS|EOT|PAD|UNK|SEP|CLS|MASK|STOP|START|END|IMAGE|SPECIAL|PLACEHOLDER|INITIALIZER)_TOKEN$"
)
_SWITCH = re.compile(r"(?i)|[01]|true|false|yes|no|on|off|none|null")
_AMOUNT_OR_PATH = re.compile(r"[\d.,_e+-]{1,12}[kKMB]?|(~|\.{1,2})?/[\w./-]{0,30}\.\w{1,5}|<.*>|\[\w+\]")
_ABOUT_TOKENS = re.compile(r"(^|_)TOKEN_[A-Z]")  # A plain word does not count, as in TOKEN_POOLING=mean.
_PLAIN_WORD = re.compile(r"[a-z]{1,15}([_-][a-z]{1,15})?")
_RANDOM = re.compile(
    r"(?=.*\d)(?=.*[A-Za-z])(?=.*[A-Za-z0-9]{16})[\w.+/=:~-]++|[A-Z0-9]{20}|[0-9a-f]{8}(-[0-9a-f]{4}){4}[0-9a-f]{8}",
    re.ASCII,
)

# In each alternative, the one group that matched is the credential.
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
  | ://[^\s/:@]{0,200}:([^\s/@$`{'"][^\s/]{0,500})@    # A password in an address
  | \bcurl\ (?:\S{1,200}+\ ){0,8}?(?:-u|--user)\ ['"]?[\w.@-]{0,80}+:([^\s$`{'"][^\s'"]{3,500}+)
  | ://([0-9a-f]{32,64})@
  | (?:hooks\.slack\.com/services|discord(?:app)?\.com/api/webhooks|/open-apis/bot/v2/hook)/([\w/-]{16,}+)
  | [?&](?i:sig|key|(?:x-amz-|x-goog-)?signature)=([\w%.+/=-]{16,}+)
  | \b(?:Bearer|Basic)\ (?=[A-Za-z]{0,60}\d)([\w.~+/=-]{16,}+)
  | \bwandb\ login\ (?:--[\w-]++(?:[\ =]http\S{1,200}+)?\ ){0,5}((?:local-)?[0-9a-f]{40})
  | \bswanlab\ login\ -k\ (\w{16,}+)
    """,
    re.VERBOSE | re.ASCII,
)
# This matches what comes before a value: --name, setenv NAME, NAME=, "name":, ["NAME"] = or ${NAME:-
_NAME = re.compile(
    r"""
    (?<![\w-])(?:
        (?P<option>--[\w-]{2,80}+)(?:\ |\\\n)++
      | (?:setenv|set)\ (?P<setting>\w{2,80}+)\ ++
      | (?P<name>[\w-]{2,80}+)(?:(?:["']\])?\ ?=\ ?|["']:\ ?|:[\ -])
    )
    """,
    re.VERBOSE | re.ASCII,
)
# This matches a value that is written out rather than computed. The one group that matched is the value.
_VALUE = re.compile(
    r"""
    '([\w+@!#%^*&?][^'\n]{3,999}+)'
  | "([\w+@!#%^*&?][^"$`{\n]{3,999}+)"
  | ["']?(/[A-Za-z0-9+/]{39})(?![\w+/.-])  # One AWS key in 64 begins like a path.
  | ["']?([\w+][\w.+/=@!#%^*~:-]{3,999}+)(?![(\[{$])
    """,
    re.VERBOSE | re.ASCII,
)
_REST_OF_QUOTED_OPTION = re.compile(r"([^'\n]{4,999}+)'")  # A shell's quotes go around all of '--password=a&b'.


def is_credential(name: str, value: str) -> bool:
    """Returns whether a variable is a credential or contains one."""
    return _is_named_as_credential(name, value) or next(find_credentials(value), None) is not None


def find_credentials(text: str) -> Iterator[str]:
    """Yields the credentials that are written out in a command, a script or an address."""
    return (text[start:end] for start, end in find_credential_spans(text))


@lru_cache(maxsize=32)  # The jobs of an array have the same command.
def hide_credentials(text: str) -> str:
    return _with_placeholders(text, find_credential_spans(text))


def hide_credentials_in_name(name: str, command: str) -> str:
    """A name is often the start of the command, and may end with too little of a credential to be recognised alone."""
    spans = list(find_credential_spans(name))
    if (at := command.find(name)) >= 0:
        spans += [
            (start - at, end - at) for start, end in find_credential_spans(command) if at < start < at + len(name)
        ]
    return _with_placeholders(name, spans)[:255]


def _with_placeholders(text: str, spans: Iterable[tuple[int, int]]) -> str:
    parts, shown_from = [], 0
    for start, end in sorted(spans):
        if start >= shown_from:
            parts += [text[shown_from:start], HIDDEN]
        shown_from = max(shown_from, end)
    return "".join(parts) + text[shown_from:]


def find_credential_spans(text: str) -> Iterator[tuple[int, int]]:
    for match in _KNOWN_FORMS.finditer(text):
        yield match.span(match.lastindex or 0)
    searched_to = 0
    for match in _NAME.finditer(text):
        name = match["option"] or match["setting"] or match["name"]
        if match.start() < searched_to or not _may_name_credential(name):
            continue
        is_quoted = name.startswith("--") and text.endswith("'", 0, match.start()) and match[0].endswith("=")
        if value := (_REST_OF_QUOTED_OPTION if is_quoted else _VALUE).match(text, match.end()):
            group = value.lastindex or 0
            written = value[group]
            if _is_literal(name, written, in_quotes=written != value[0]) and _is_named_as_credential(name, written):
                searched_to = value.end()
                yield value.span(group)


def _is_literal(name: str, value: str, *, in_quotes: bool) -> bool:
    """Code is full of `token=next_token`, so a word without a digit counts only as an option's or a variable's."""
    is_password = bool(_PASSWORD.search(_in_capitals(name)))
    if len(value) < MIN_SEARCHED_LENGTH and not is_password:
        return False
    if re.search(r"\d", value) or (is_password and in_quotes):
        return True
    return "." not in value and (name.isupper() or name.startswith("--"))


def _in_capitals(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|-+", "_", name).upper().lstrip("_")


@lru_cache(maxsize=1024)
def _may_name_credential(name: str) -> bool:
    name = _in_capitals(name)
    kinds = (_PASSWORD, _TOKEN, _PERHAPS_TOKEN)
    return any(kind.search(name) for kind in kinds) and not _NOT_THE_SECRET.search(name)


def _is_named_as_credential(name: str, value: str) -> bool:
    if not _may_name_credential(name) or _SWITCH.fullmatch(value):
        return False
    name = _in_capitals(name)
    if _PASSWORD.search(name):
        return True
    if _PERHAPS_PASSWORD.search(name):
        return len(value) >= 4
    if _TOKEN.search(name):
        return not (_AMOUNT_OR_PATH.fullmatch(value) or (_ABOUT_TOKENS.search(name) and _PLAIN_WORD.fullmatch(value)))
    return len(value) <= 1000 and bool(_RANDOM.fullmatch(value.strip()))


class JobCopy(NamedTuple):
    body: dict[str, Any]
    left_out: list[str]  # The names of someone else's private variables.

    @property
    def notes(self) -> list[Reason]:
        return [reason(RunCode.VARIABLES_LEFT_OUT, variables=self.left_out)] if self.left_out else []


@sensitive_variables()
def variables_encrypt(variables: Mapping[str, str]) -> dict[str, Any]:
    return {
        name: {"encrypted": encrypt(value.encode())} if is_credential(name, value) else value
        for name, value in variables.items()
    }


def fields_to_store(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Encrypts private variables. The name is shown to everyone as stored, so credentials are removed from it."""
    stored = dict(fields)
    if "env" in fields:
        stored["env"] = variables_encrypt(fields["env"])
    if "name" in fields:
        stored["name"] = hide_credentials_in_name(fields["name"], fields["command"])
    return stored


def private_ciphertexts(stored: StoredVariables) -> dict[str, str]:
    return {name: value["encrypted"] for name, value in stored.items() if not isinstance(value, str)}


@sensitive_variables()
def decrypt_private_variables(stored: StoredVariables) -> dict[str, bytes]:
    """Leaves out the variables that none of the present keys can decrypt."""
    opened = {name: decrypt(ciphertext) for name, ciphertext in private_ciphertexts(stored).items()}
    return {name: value for name, value in opened.items() if value is not None}


@sensitive_variables()
def variables_shown(stored: StoredVariables, *, to_owner: bool) -> dict[str, str]:
    opened = {name: value.decode() for name, value in decrypt_private_variables(stored).items()} if to_owner else {}
    return {name: value if isinstance(value, str) else opened.get(name, HIDDEN) for name, value in stored.items()}


@sensitive_variables()
def count_private_bytes(variables: StoredVariables) -> int:
    """Accepts variables in their stored form or as plain text."""
    plain = variables_shown(variables, to_owner=True)
    return sum(len(value.encode()) for name, value in plain.items() if is_credential(name, value))


def fields_for_reader(fields: dict[str, Any], *, to_owner: bool) -> dict[str, Any]:
    """Decrypts or hides the credentials in a job's or a template's fields, which are in the API's spelling."""
    shown = {**fields, "env": variables_shown(fields["env"], to_owner=to_owner)}
    if not to_owner:
        shown |= {name: hide_credentials(fields[name]) for name in ("command", "setup") if fields.get(name)}
        if arguments := (fields.get("batch") or {}).get("arguments"):
            shown["batch"] = {**fields["batch"], "arguments": hide_credentials_in_arguments(arguments)}
    return shown


def fields_for_copy(fields: dict[str, Any], *, by_owner: bool) -> JobCopy:
    """Returns fields for a new job to start from. Private variables that cannot be read are left out."""
    shown = fields_for_reader(fields, to_owner=by_owner)
    left_out = [name for name, value in shown["env"].items() if value == HIDDEN]
    env = {name: value for name, value in shown["env"].items() if value != HIDDEN}
    return JobCopy({**shown, "env": env}, left_out)


def hide_credentials_in_arguments(arguments: list[str]) -> list[str]:
    """An option such as --token marks the next argument as a credential."""
    return [
        HIDDEN
        if before.startswith("--") and hide_credentials(f"{before} '{word}'").endswith(f" '{HIDDEN}'")
        else hide_credentials(word)
        for before, word in zip(["", *arguments], arguments, strict=False)
    ]
