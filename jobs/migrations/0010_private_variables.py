"""Encrypts the credentials in stored jobs and templates, and takes them out of the stored manifests."""

from collections.abc import Iterator
from typing import Any

from django.db import migrations

from accounts.secrets import encrypt
from jobs.credentials import (
    hide_credentials_in_name,
    is_credential,
    private_ciphertexts,
    variables_encrypt,
    variables_shown,
)
from resources.installation import secret_key_check

_ROWS_AT_ONCE = 1000


def _rows(found: Any) -> Iterator[Any]:
    """In batches, as MySQL's driver would read a whole table into memory."""
    last = 0
    while batch := list(found.filter(pk__gt=last).order_by("pk")[:_ROWS_AT_ONCE]):
        yield from batch
        last = batch[-1].pk


def _encrypted(env: dict[str, Any]) -> dict[str, Any]:
    """MySQL cannot undo a migration that was interrupted, so some values may be encrypted already."""
    return env | variables_encrypt({name: value for name, value in env.items() if isinstance(value, str)})


def _take_credentials(attempt: Any) -> set[str]:
    """The manifest then names the attempt's Secret instead. An attempt that is yet to be sent gets them from there."""
    values = set()
    for task in attempt.manifest["spec"]["tasks"]:
        pod = task["template"]["spec"]
        for container in (*pod.get("initContainers", ()), *pod["containers"]):
            for entry in container.get("env", ()):
                name, value = entry["name"].removeprefix("BERTH_OWN_"), entry.get("value", "").replace("$$", "$")
                if not name.startswith("BERTH_") and is_credential(name, value):
                    values.add(value)
                    del entry["value"]
                    entry["valueFrom"] = {"secretKeyRef": {"name": f"{attempt.name}-secrets", "key": f"env.{name}"}}
    return values


def encrypt_credentials(apps: Any, schema_editor: Any) -> None:
    jobs, attempts, templates, masked = (
        apps.get_model("jobs", name).objects for name in ("Job", "Attempt", "JobTemplate", "MaskedValue")
    )
    for installation in apps.get_model("resources", "Installation").objects.all():
        secret_key_check(installation)  # What was encrypted under another key would be lost.
    secrets = {
        (secret.user_id, secret.name): secret.ciphertext
        for secret in apps.get_model("accounts", "Secret").objects.all()
    }
    columns = ("name", "manifest", "job__user", "job__secrets", "job__git_secret")
    for attempt in _rows(attempts.select_related("job").only(*columns)):
        job, taken = attempt.job, _take_credentials(attempt)
        ciphertexts = [secrets.get((job.user_id, name)) for name in {*job.secrets, job.git_secret}]
        ciphertexts += [encrypt(value.encode()) for value in taken]
        masked.bulk_create([masked.model(attempt=attempt, ciphertext=each) for each in ciphertexts if each])
        if taken:
            attempts.filter(pk=attempt.pk).update(manifest=attempt.manifest)
    for job in _rows(jobs.only("name", "command", "env")):
        name, env = hide_credentials_in_name(job.name, job.command), _encrypted(job.env)
        if (name, env) != (job.name, job.env):
            jobs.filter(pk=job.pk).update(name=name, env=env)
    for template in _rows(templates.all()):
        name = hide_credentials_in_name(template.job["name"], template.job["command"])
        changes = {"name": name, "env": _encrypted(template.job["env"])}
        templates.filter(pk=template.pk).update(job=template.job | changes)


def decrypt_credentials(apps: Any, schema_editor: Any) -> None:
    jobs, templates = (apps.get_model("jobs", name).objects for name in ("Job", "JobTemplate"))
    for job in _rows(jobs.only("env")):
        if private_ciphertexts(job.env):
            jobs.filter(pk=job.pk).update(env=variables_shown(job.env, to_owner=True))
    for template in _rows(templates.all()):
        env = variables_shown(template.job["env"], to_owner=True)
        templates.filter(pk=template.pk).update(job=template.job | {"env": env})


class Migration(migrations.Migration):
    dependencies = [
        ("accounts", "0002_sign_in"),
        ("jobs", "0009_masked_values_and_body_digest"),
        ("resources", "0005_silent_nodes"),
    ]

    operations = [migrations.RunPython(encrypt_credentials, decrypt_credentials)]
