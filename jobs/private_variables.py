"""A variable that looks like a credential is private: it is stored encrypted, and only its owner reads it.

In a job's or a template's stored `env`, such a value is `{"encrypted": ...}`. Every other value is text.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from django.views.decorators.debug import sensitive_variables

from accounts.secrets import decrypt, encrypt
from jobs.codes import RunCode
from jobs.credentials import HIDDEN, hide_credentials, hide_credentials_in_name, is_credential
from planning.reasons import Reason, reason

StoredVariables = Mapping[str, Any]

MOST_PRIVATE = 100  # Of one job. Each is decrypted whenever its owner lists the job.


class Copy(NamedTuple):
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


def as_stored(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Any of a job's fields. Its name is shown to everyone as it is stored."""
    stored = dict(fields)
    if "env" in fields:
        stored["env"] = variables_encrypt(fields["env"])
    if "name" in fields:
        stored["name"] = hide_credentials_in_name(fields["name"], fields["command"])
    return stored


def private_ciphertexts(stored: StoredVariables) -> dict[str, str]:
    return {name: value["encrypted"] for name, value in stored.items() if not isinstance(value, str)}


@sensitive_variables()
def private_values(stored: StoredVariables) -> dict[str, bytes]:
    """Leaves out those that no present key opens."""
    opened = {name: decrypt(ciphertext) for name, ciphertext in private_ciphertexts(stored).items()}
    return {name: value for name, value in opened.items() if value is not None}


@sensitive_variables()
def variables_shown(stored: StoredVariables, *, to_owner: bool) -> dict[str, str]:
    opened = {name: value.decode() for name, value in private_values(stored).items()} if to_owner else {}
    return {name: value if isinstance(value, str) else opened.get(name, HIDDEN) for name, value in stored.items()}


@sensitive_variables()
def private_bytes(variables: StoredVariables) -> int:
    """Of variables that are stored, or yet to be."""
    plain = variables_shown(variables, to_owner=True)
    return sum(len(value.encode()) for name, value in plain.items() if is_credential(name, value))


def fields_shown(fields: dict[str, Any], *, to_owner: bool) -> dict[str, Any]:
    """A stored job's or template's fields, in the API's spelling, as one reader gets them."""
    shown = {**fields, "env": variables_shown(fields["env"], to_owner=to_owner)}
    if not to_owner:
        shown["command"] = hide_credentials(fields["command"])
        if arguments := (fields.get("batch") or {}).get("arguments"):
            shown["batch"] = {**fields["batch"], "arguments": arguments_hidden(arguments)}
    return shown


def fields_copied(fields: dict[str, Any], *, by_owner: bool) -> Copy:
    """The same, for a new job to start from."""
    shown = fields_shown(fields, to_owner=by_owner)
    left_out = [name for name, value in shown["env"].items() if value == HIDDEN]
    env = {name: value for name, value in shown["env"].items() if value != HIDDEN}
    return Copy({**shown, "env": env}, left_out)


def arguments_hidden(arguments: list[str]) -> list[str]:
    """An option such as --token says what the next argument is."""
    return [
        HIDDEN
        if before.startswith("--") and hide_credentials(f"{before} '{word}'").endswith(f" '{HIDDEN}'")
        else hide_credentials(word)
        for before, word in zip(["", *arguments], arguments, strict=False)
    ]
