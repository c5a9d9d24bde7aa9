"""Makes this machine's programs stand in for every image: its tools for BusyBox, and its Python for the image's."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

_SYSTEM_PATH = "/usr/bin:/bin"
# Berth's scripts use options that BusyBox shares with GNU's programs, but not with BSD's.
_NEEDS = {
    "awk": "awk 'BEGIN {}'",
    "bash": "bash -c true",
    "coreutils": "stat -c %s / && dd if=/dev/null iflag=count_bytes,fullblock && timeout 5 sleep 1e-6",
    "findutils": "find / -maxdepth 0 -print0 | xargs -0 true",
    "tar": "tar -c -f /dev/null --no-recursion .",
    "util-linux": "getopt -l long -o '' && setsid true",
    "which": "which sh",
}
# Unlike dash, bash passes on the functions that a job's script has exported. With -p it does not import them.
_BUSYBOX = """#!{bash} -p
applet=$1
shift
case $applet in
  ash) applet=bash && set -- -p "$@" ;;
  awk) set -- {awk_options} "$@" ;;
  httpd | nc | wget) exec {python} -I -S {applets} "$applet" "$@" ;;
  usleep) applet=sleep && set -- "$1e-6" ;;
esac
for folder in {folders}; do
  [ ! -x "$folder/$applet" ] || exec "$folder/$applet" "$@"
done
echo "$applet: applet not found" >&2
exit 127
"""
_DESCRIBE_PYTHON = """
import importlib.metadata, json, sys
packages = [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]
points = (point for each in importlib.metadata.distributions() for point in each.entry_points)
programs = {point.name: point.value for point in list(points)[::-1] if point.group == "console_scripts"}
print(json.dumps([sys._base_executable, "%d.%d" % sys.version_info[:2], packages, programs]))
"""
# conda finds its environments through its own interpreter.
_LEFT_ALONE = ("python", "conda", "mamba")
_PROGRAM = """#!{python}
import sys
from importlib.metadata import EntryPoint
if __name__ == "__main__":
    sys.exit(EntryPoint("", {target!a}, "").load()())
"""


class UnsupportedMachine(Exception):
    """The message says what this machine lacks."""


def check_machine() -> None:
    if sys.platform != "linux":
        raise UnsupportedMachine("Running jobs locally needs Linux. WSL or a virtual machine will do.")
    if missing := [name for name, script in _NEEDS.items() if not _succeeds(script)]:
        raise UnsupportedMachine(f"Running jobs locally needs GNU's tools. Install {' and '.join(missing)}.")
    Python.find()


def _succeeds(script: str) -> bool:
    path = {"PATH": search_path()}
    return subprocess.run(["/bin/sh", "-c", script], env=path, cwd="/", capture_output=True).returncode == 0


def search_path() -> str:
    """Returns the user's PATH without relative folders, which would mean others in a pod."""
    folders = f"{os.environ.get('PATH', '')}:{_SYSTEM_PATH}".split(":")
    return ":".join(dict.fromkeys(filter(os.path.isabs, folders)))


def write_busybox(folder: Path) -> None:
    """The script names its folders, so that it works whatever PATH a job sets."""
    folders = shlex.join(dict.fromkeys(f"{_SYSTEM_PATH}:{search_path()}".split(":")))
    applets = shlex.quote(str(Path(__file__).with_name("applets.py")))
    awk_options = "-W interactive" if _succeeds("awk -W version | grep mawk") else ""  # mawk would hold lines back.
    script = _BUSYBOX.format(
        bash=shutil.which("bash", path=search_path()),
        python=shlex.quote(sys.executable),
        applets=applets,
        folders=folders,
        awk_options=awk_options,
    )
    _write_program(folder / "busybox", script)


def _write_program(path: Path, script: str) -> None:
    path.write_text(script)
    path.chmod(0o755)


@dataclass(frozen=True)
class Python:
    """The user's Python, with its packages."""

    executable: str
    version: str
    package_folders: list[str]
    programs: dict[str, str]  # These are the packages' commands, such as pip and torchrun, each with its function.

    @classmethod
    @cache
    def find(cls) -> Self:
        program = shutil.which("python3") or sys.executable
        described = subprocess.run([program, "-E", "-c", _DESCRIBE_PYTHON], cwd="/", capture_output=True, text=True)
        if described.returncode:
            raise UnsupportedMachine(f"Jobs would use {program}, which does not run: {described.stderr.strip()}")
        return cls(*json.loads(described.stdout.splitlines()[-1]))

    def write_environment(self, folder: Path) -> None:
        """Makes a virtual environment that sees the user's packages, so that a job's pip changes only the pod.

        `python -m venv` would take far longer than the rest of a pod's start.
        """
        packages = folder / "lib" / f"python{self.version}" / "site-packages"
        packages.mkdir(parents=True)
        (packages / "machine.pth").write_text(
            "".join(f"import site; site.addsitedir({each!a})\n" for each in self.package_folders)
        )
        home = Path(self.executable).parent
        (folder / "pyvenv.cfg").write_text(f"home = {home}\ninclude-system-site-packages = true\n")
        (folder / "bin").mkdir()
        for name in ("python", "python3", f"python{self.version}"):
            (folder / "bin" / name).symlink_to(self.executable)
        for name, target in self.programs.items():
            if not name.startswith(_LEFT_ALONE) and "/" not in name:
                _write_program(folder / "bin" / name, _PROGRAM.format(python=folder / "bin/python", target=target))
