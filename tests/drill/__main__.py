import argparse
import signal
import sys
import tempfile
from functools import partial
from pathlib import Path

from tests.drill.faults import FAULTS
from tests.support.programs import missing_for
from tests.support.servers import DATABASE_SERVERS


def main():
    parser = argparse.ArgumentParser(
        prog="python -m tests.drill", description="Break the stack, and check the outcome."
    )
    parser.add_argument("--jobs", type=int, default=1000)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1, help="fixes the jobs and the faults, but not their timing")
    parser.add_argument("--only", default="", metavar="TEXT", help="only the faults whose name holds this")
    parser.add_argument("--database", choices=DATABASE_SERVERS, default="mariadb")
    options = parser.parse_args()
    if not 1 <= options.faults <= options.jobs:
        parser.error("there must be at least one fault, and a job for each")
    if not (kinds := [name for name in FAULTS if options.only in name]):
        parser.error("\n  ".join(["no fault has such a name. There are:", *FAULTS]))
    if missing := missing_for("drill"):
        parser.error(f"it needs {', '.join(missing)}, which docs/development.md says how to install")
    from tests.drill.runner import run_drill  # This import needs MySQLdb.

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # SIGTERM then stops the stack too.
    folder, say = Path(tempfile.mkdtemp(prefix="berth-drill-")), partial(print, file=sys.stderr)
    say(f"The logs are in {folder}")
    size = {"jobs": options.jobs, "faults": options.faults, "seed": options.seed}
    report = run_drill(folder, DATABASE_SERVERS[options.database](), **size, kinds=kinds, say=say)
    print(report)
    if report.fired.total() < options.faults:
        sys.exit("Fewer faults fired than were asked for.")
    if idle := [name for name, count in report.missed.items() if count > 1 and not report.fired[name]]:
        sys.exit(f"These faults never fired. Does the code still pass their points? {', '.join(idle)}")
    sys.exit(any(report.violations.values()))


if __name__ == "__main__":
    main()
