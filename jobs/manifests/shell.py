"""How text gets into a container unchanged. A user's text is always an argument or a variable, never script."""

import re
from collections.abc import Mapping
from functools import cache
from importlib.resources import files

from jobs.manifests.names import Manifest, secret_name, variable_key
from jobs.models import Job


def shell_command(*scripts: str) -> list[str]:
    """A container's `command` that runs the named scripts as one. Its `args` become $1, $2 and so on."""
    return ["/bin/sh", "-c", literal("".join(map(_script, scripts))), "berth"]


def with_script(command: list[str], script: str, *, after: str) -> list[str]:
    """A `shell_command` with one more script."""
    earlier = literal(_script(after))
    return [word.replace(earlier, earlier + literal(_script(script)), 1) for word in command]


def literal(text: str) -> str:
    """Kubernetes expands $(NAME) and collapses $$. Doubled, every $ arrives as it was."""
    return text.replace("$", "$$")


def main_arguments(manifest: Manifest) -> list[str]:
    """The user's command, then a batch script's arguments, as they were typed."""
    container = manifest["spec"]["tasks"][0]["template"]["spec"]["containers"][0]
    return [word.replace("$$", "$") for word in container.get("args", ())]


def from_secret(attempt_name: str, key: str) -> Manifest:
    return {"secretKeyRef": {"name": secret_name(attempt_name), "key": key}}


def own_variables(job: Job, attempt_name: str) -> dict[str, str | Manifest]:
    """The user's variables and secrets, for `env_entries`."""
    variables = {
        name: value if isinstance(value, str) else from_secret(attempt_name, variable_key(name))
        for name, value in job.env.items()
    }
    return variables | {name: from_secret(attempt_name, name) for name in job.secrets}


def env_entries(variables: Mapping[str, str | Manifest]) -> list[Manifest]:
    """Each value is text, or says where the kubelet finds it."""
    return [
        {"name": name, **({"value": literal(value)} if isinstance(value, str) else {"valueFrom": value})}
        for name, value in variables.items()
    ]


@cache
def _script(name: str) -> str:
    """Without comments and empty lines, as every pod carries a copy."""
    text = (files("jobs.manifests") / "scripts" / f"{name}.sh").read_text(encoding="utf-8")
    return re.sub(r"(?m)^ *(# .*)?\n", "", text)
