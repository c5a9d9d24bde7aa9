"""The fixed documents that tell a client what the server offers."""

from sandbox.kinds import KINDS
from sandbox.objects import Json

VERSION = {
    "major": "1",
    "minor": "35",
    "gitVersion": "v1.35.0-sandbox",
    "platform": "linux/amd64",
    **dict.fromkeys(("gitCommit", "gitTreeState", "buildDate", "goVersion", "compiler"), ""),
}


def discovery_documents() -> dict[str, Json]:
    """By path."""
    documents: dict[str, Json] = {"/version": VERSION, "/api": {"kind": "APIVersions", "versions": ["v1"]}}
    groups = {}
    for kind in KINDS:
        listing = {"kind": "APIResourceList", "groupVersion": kind.api_version, "resources": []}
        documents.setdefault(kind.root, listing)["resources"].append(
            {
                "name": kind.plural,
                "singularName": kind.name.lower(),
                "kind": kind.name,
                "namespaced": kind.namespaced,
                "verbs": ["create", "delete", "get", "list", "patch", "update", "watch"],
            }
        )
        if kind.group:
            version = {"groupVersion": kind.api_version, "version": kind.api_version.rpartition("/")[2]}
            groups[kind.group] = {"name": kind.group, "versions": [version], "preferredVersion": version}
    documents["/apis"] = {"kind": "APIGroupList", "groups": list(groups.values())}
    return documents
