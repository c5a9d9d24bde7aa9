"""Passes text into a container unchanged. A user's text is always an argument or a variable, never script."""

import re
from collections.abc import Mapping
from functools import cache
from importlib.resources import files

from jobs.manifests.names import Manifest, secret_name, variable_key
from jobs.models import Job


def shell_command(*scripts: str) -> list[str]:
    """Returns a `command` that runs the named scripts as one. The container's `args` become $1, $2 and so on."""
    return [literal(word) for word in exec_command(*scripts)]


def batch_command(*scripts: str) -> list[str]:
    """Returns the same for a batch script, which is the first of `args`. The others become $1, $2 and so on."""
    shell, option, text, name = exec_command(*scripts)
    return [
        shell,
        option,
        literal(f"{_script('batch/restart')}restart \"$@\" <<'END_OF_MAIN'\n{text}END_OF_MAIN\n"),
        name,
    ]


def exec_command(*scripts: str) -> list[str]:
    """Returns the same for a command that runs in a started container, where Kubernetes expands nothing."""
    return ["/bin/sh", "-c", "".join(map(_script, scripts)), "berth"]


def with_script(command: list[str], script: str, *, after: str) -> list[str]:
    """Inserts one more script into a command from `shell_command`."""
    earlier = literal(_script(after))
    return [word.replace(earlier, earlier + literal(_script(script)), 1) for word in command]


def literal(text: str) -> str:
    """Doubles every $, since Kubernetes expands $(NAME) and collapses $$."""
    return text.replace("$", "$$")


def main_arguments(manifest: Manifest) -> list[str]:
    """Returns the user's command and then a batch script's arguments, as they were typed."""
    container = manifest["spec"]["tasks"][0]["template"]["spec"]["containers"][0]
    return [word.replace("$$", "$") for word in container.get("args", ())]


def setup_command(manifest: Manifest) -> str:
    """Returns the user's set-up command as it was typed, or nothing."""
    variables = manifest["spec"]["tasks"][0]["template"]["spec"]["containers"][0].get("env", ())
    return next((each["value"].replace("$$", "$") for each in variables if each["name"] == "BERTH_SETUP"), "")


def from_secret(attempt_name: str, key: str) -> Manifest:
    return {"secretKeyRef": {"name": secret_name(attempt_name), "key": key}}


def own_variables(job: Job, attempt_name: str) -> dict[str, str | Manifest]:
    """Returns the user's variables and secrets, for `env_entries`."""
    variables = {
        name: value if isinstance(value, str) else from_secret(attempt_name, variable_key(name))
        for name, value in job.env.items()
    }
    return variables | {name: from_secret(attempt_name, name) for name in job.secrets}


def env_entries(variables: Mapping[str, str | Manifest]) -> list[Manifest]:
    """Each value is either text or a `valueFrom` source."""
    return [
        {"name": name, **({"value": literal(value)} if isinstance(value, str) else {"valueFrom": value})}
        for name, value in variables.items()
    ]


@cache
def _script(name: str) -> str:
    """A name such as `add_tool step` is a call to scripts/batch/prepare.sh, with a file of tools/ as its input."""
    if " " not in name:
        return _read(f"{name}.sh")
    tool = name.split()[1]
    return f"{name} <<'END_OF_TOOL'\n{_read(f'batch/tools/{tool}' + ('' if '.' in tool else '.sh'))}END_OF_TOOL\n"


def _read(path: str) -> str:
    """Strips comments and empty lines, since every pod carries a copy of the script."""
    text = (files("jobs.manifests") / "scripts" / path).read_text(encoding="utf-8")
    return re.sub(r"(?m)^ *(# .*)?\n", "", text)
