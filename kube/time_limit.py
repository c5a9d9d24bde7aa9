"""Runs a command with a time limit: `python time_limit.py SECONDS COMMAND...`. Not every system has `timeout`."""

import os
import signal
import subprocess
import sys


def main(seconds: str, *command: str) -> int | str:
    try:
        # A new session lets the command's children be killed too. They would otherwise keep its output open.
        process = subprocess.Popen(command, start_new_session=True)
    except OSError as error:
        return str(error)
    try:
        return process.wait(float(seconds))
    except subprocess.TimeoutExpired:
        return f"{command[0]} did not finish within {seconds} s"
    finally:
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
