"""The installed `berth` command, as a user runs it."""

import os
import signal
import subprocess
import sys
from pathlib import Path

BERTH = str(Path(sys.executable).with_name("berth"))


class Shell:
    """A user's terminal, with a home of its own."""

    def __init__(self, home, **variables):
        kept = {name: value for name, value in os.environ.items() if not name.startswith(("BERTH_", "LC_", "LANG"))}
        self.home = home
        self.environment = kept | {"XDG_CONFIG_HOME": str(home), "LANG": "C.UTF-8", "no_proxy": "*", **variables}

    def run(self, *arguments, code=0, stdin="", **variables):
        done = subprocess.run(
            [BERTH, *map(str, arguments)],
            env=self.environment | variables,
            cwd=self.home,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert (done.returncode, "Traceback" in done.stderr) == (code, False), done.stderr
        return done

    def start(self, *arguments, variables=(), **streams):
        command = [BERTH, *map(str, arguments)]
        # A suite that runs in the background ignores SIGINT, and the command would inherit that.
        before = signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            return subprocess.Popen(command, env=self.environment | dict(variables), cwd=self.home, **streams)
        finally:
            signal.signal(signal.SIGINT, before)
