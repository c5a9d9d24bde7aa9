"""Times `berth --help` against importing typer alone: python -m benchmarks.command_help"""

import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from benchmarks.harness import verdict

_ROUNDS, _MAX_RATIO = 31, 3


def main() -> None:
    berth = str(Path(sys.executable).with_name("berth"))
    commands = {
        "import typer": [sys.executable, "-c", "import typer"],
        "berth --help": [berth, "--help"],
        "berth submit --help": [berth, "submit", "--help"],
    }
    rounds = [[_seconds(command) for command in commands.values()] for _ in range(_ROUNDS)]
    baseline, *others = map(median, zip(*rounds, strict=True))
    print(f"| | Median | import typer | Ratio | At most {_MAX_RATIO} × |\n|---|---|---|---|---|")
    for name, seconds in zip(list(commands)[1:], others, strict=True):
        times = f"{seconds * 1000:.0f} ms | {baseline * 1000:.0f} ms"
        print(f"| `{name}` | {times} | {seconds / baseline:.1f} | {verdict(seconds <= _MAX_RATIO * baseline)} |")


def _seconds(command: list[str]) -> float:
    began = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


if __name__ == "__main__":
    main()
