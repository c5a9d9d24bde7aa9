"""What the kubelet gathers before it starts a container: its volumes' sources, its variables and its arguments."""

import base64
import re

from sandbox.client import Api
from sandbox.kinds import CLAIM, CONFIG_MAP, SECRET, Kind
from sandbox.objects import Json, annotations_of, dig, labels_of, name_of, namespace_of

REFERENCE = re.compile(r"\$\$|\$\(([^)]*)\)")
MAP_FIELD = re.compile(r"metadata\.(labels|annotations)\['(.*)'\]")
VOLUME_SOURCES = (
    ("secret", "secretName", SECRET),
    ("configMap", "name", CONFIG_MAP),
    ("persistentVolumeClaim", "claimName", CLAIM),
)


class ConfigError(Exception):
    """Worded as the kubelet words it."""


def mount_problem(api: Api, pod: Json) -> str:
    for volume in pod["spec"].get("volumes") or []:
        for field, name_field, kind in VOLUME_SOURCES:
            source = volume.get(field)
            if source and not source.get("optional") and not api.find(kind.path(namespace_of(pod), source[name_field])):
                missing = f'{kind.name.lower()} "{source[name_field]}" not found'
                return f'MountVolume.SetUp failed for volume "{volume["name"]}" : {missing}'
    return ""


def expand(text: str, env: dict[str, str]) -> str:
    return REFERENCE.sub(lambda match: "$" if match[1] is None else env.get(match[1], match[0]), text)


def arguments(container: Json, env: dict[str, str]) -> list[str]:
    return [expand(word, env) for word in (*(container.get("command") or []), *(container.get("args") or []))]


def environment(api: Api, pod: Json, container: Json, *, lenient: bool = False) -> dict[str, str]:
    """`lenient` skips missing sources, for a container that was started while they still existed."""
    env = {"HOSTNAME": pod["spec"].get("hostname") or name_of(pod)}
    for entry in container.get("envFrom") or []:
        kind, source = (SECRET, entry["secretRef"]) if "secretRef" in entry else (CONFIG_MAP, entry["configMapRef"])
        data = _data(api, kind, pod, source["name"], optional=lenient or source.get("optional", False))
        env |= {entry.get("prefix", "") + key: value for key, value in data.items()}
    for entry in container.get("env") or []:
        origin = entry.get("valueFrom") or {}
        if source := origin.get("secretKeyRef") or origin.get("configMapKeyRef"):
            kind = SECRET if "secretKeyRef" in origin else CONFIG_MAP
            optional = lenient or source.get("optional", False)
            data = _data(api, kind, pod, source["name"], optional=optional)
            if source["key"] in data:
                env[entry["name"]] = data[source["key"]]
            elif not optional:
                raise ConfigError(
                    f"couldn't find key {source['key']} in {kind.name} {namespace_of(pod)}/{source['name']}"
                )
        elif "fieldRef" in origin:
            env[entry["name"]] = _field(pod, origin["fieldRef"]["fieldPath"])
        else:
            env[entry["name"]] = expand(entry.get("value", ""), env)
    return env


def _data(api: Api, kind: Kind, pod: Json, name: str, *, optional: bool) -> dict[str, str]:
    item = api.find(kind.path(namespace_of(pod), name))
    if item is None and not optional:
        raise ConfigError(f'{kind.name.lower()} "{name}" not found')
    data: dict[str, str] = dig(item, "data", {})
    if kind is SECRET:
        return {key: base64.b64decode(value).decode(errors="replace") for key, value in data.items()}
    return data


def _field(pod: Json, path: str) -> str:
    if match := MAP_FIELD.fullmatch(path):
        return (labels_of(pod) if match[1] == "labels" else annotations_of(pod)).get(match[2], "")
    return str(dig(pod, path, ""))
