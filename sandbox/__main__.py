"""`python -m sandbox --folder DIR` runs the demo cluster by itself."""

import argparse
import logging
import signal
from pathlib import Path

from sandbox import Sandbox
from sandbox.demo_data import demo_items

STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m sandbox", description="Run the simulated cluster on 127.0.0.1.")
    parser.add_argument("--folder", type=Path, required=True, help="where the kubeconfig and the saved state go")
    parser.add_argument("--port", type=int, default=0, help="default: any free port")
    options = parser.parse_args()
    logging.basicConfig(format="%(levelname)s %(name)s: %(message)s")
    # The signals are blocked before any thread starts, so that only sigwait below receives them.
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        with Sandbox(options.folder, items=demo_items(), lively=True, persist=True, port=options.port) as box:
            print(f"Simulated cluster at {box.url}\nKubeconfig: {box.kubeconfig}", flush=True)
            signal.sigwait(STOP_SIGNALS)
    except (OSError, OverflowError, ValueError) as error:
        parser.exit(1, f"The simulated cluster could not start: {error}\n")


if __name__ == "__main__":
    main()
