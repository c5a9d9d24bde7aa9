"""Compiles the client's translations while it is built. It is built without the rest of the repository."""

from pathlib import Path
from typing import Any

from babel.messages.frontend import CommandLineInterface
from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileTranslations(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        folder = Path(self.root, "src/berth_client/locale")
        CommandLineInterface().run(["pybabel", "--quiet", "compile", "--domain=berth", f"--directory={folder}"])
