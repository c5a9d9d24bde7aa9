"""Measures Slurm on the same machine: `sbatch --test-only` against `scontrol ping`, and submissions a second.

    python -m benchmarks.slurm [--nodes 5000] [--jobs 10000]

It needs Debian's slurmctld, slurm-client, munge and iproute2. slurmctld listens on every address, or on that of the
host's name, so all of it runs in a network namespace whose only interface is loopback.
"""

import getpass
import json
import os
import secrets
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from argparse import SUPPRESS, ArgumentParser
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks.harness import wait_for

PROGRAMS = ("slurmctld", "munged", "sbatch", "scontrol", "squeue", "unshare", "ip")
_PATH = f"{os.environ.get('PATH', '')}:/usr/sbin:/sbin"
_JOB = ("--gres=gpu:8", "--time=60", "--output=/dev/null", "--wrap=sleep 3600")
_START_SECONDS = 60


@dataclass(frozen=True)
class SlurmFigures:
    """Times are medians, in seconds, and include starting the client program."""

    nodes: int
    queued_jobs: int
    idle_ping: float
    idle_forecast: float
    queued_ping: float
    queued_forecast: float
    submissions_per_second: float


def missing_programs() -> list[str]:
    return [program for program in PROGRAMS if shutil.which(program, path=_PATH) is None]


def measure_slurm(*, nodes: int = 5000, jobs: int = 10_000, repeats: int = 21, clients: int = 4) -> SlurmFigures:
    if missing := missing_programs():
        raise RuntimeError(f"Install {', '.join(missing)} first: apt-get install slurmctld slurm-client munge iproute2")
    sizes = [f"--nodes={nodes}", f"--jobs={jobs}", f"--repeats={repeats}", f"--clients={clients}"]
    return SlurmFigures(**json.loads(run_isolated("benchmarks.slurm", "--isolated", *sizes)))


def run_isolated(module: str, *arguments: str) -> bytes:
    """Runs a Python module in namespaces of its own, where Slurm's helpers end with it and can reach nothing else."""
    namespaces = ["--net", "--pid", "--mount-proc", *(["--map-root-user"] if os.getuid() else [])]
    # With 127.0.0.1 as its only address, the C library would resolve no IPv4 name for Slurm.
    prepare = "ip link set lo up && ip address add 127.0.0.2/8 dev lo && mount -t tmpfs none /sys/fs/cgroup"
    # The shell stays as process 1, which must reap orphans.
    command = ["unshare", *namespaces, "--fork", "--kill-child", "sh", "-c", f'{prepare} && "$@"; exit', "--"]
    command += [sys.executable, "-m", module, *arguments]
    return subprocess.check_output(command, cwd=Path(__file__).parent.parent, env=os.environ | {"PATH": _PATH})


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000, help="of 8 GPUs each")
    parser.add_argument("--jobs", type=int, default=10_000, help="submitted one by one, and left in the queue")
    parser.add_argument("--repeats", type=int, default=21)
    parser.add_argument("--clients", type=int, default=4, help="that submit at once")
    parser.add_argument("--isolated", action="store_true", help=SUPPRESS)
    sizes = vars(parser.parse_args())
    if sizes.pop("isolated"):
        print(json.dumps(asdict(_measure(**sizes))))
        return
    found = measure_slurm(**sizes)
    print(f"| Slurm, {found.nodes:,} nodes | `scontrol ping` | `sbatch --test-only` | Ratio |\n|---|---|---|---|")
    for name, ping, forecast in (
        ("Idle", found.idle_ping, found.idle_forecast),
        (f"Full, {found.queued_jobs:,} jobs queued", found.queued_ping, found.queued_forecast),
    ):
        print(f"| {name} | {ping * 1000:.1f} ms | {forecast * 1000:.1f} ms | {forecast / ping:.1f} |")
    print(f"\n`sbatch`, {sizes['clients']} at once: {found.submissions_per_second:.0f} submissions a second")


def _measure(*, nodes: int, jobs: int, repeats: int, clients: int) -> SlurmFigures:
    with tempfile.TemporaryDirectory(prefix="berth-slurm-") as folder, controller(Path(folder), _cloud(nodes)):
        idle = _ping_and_forecast(repeats)
        _run("sbatch", f"--nodes={nodes}", "--exclusive", *_JOB)
        wait_for(lambda: not _pending(), "the job that fills the cluster", seconds=_START_SECONDS)
        began = time.perf_counter()
        with ThreadPoolExecutor(clients) as threads:
            list(threads.map(lambda _: _run("sbatch", *_JOB), range(jobs)))
        rate = jobs / (time.perf_counter() - began)
        return SlurmFigures(nodes, _pending(), *idle, *_ping_and_forecast(repeats), rate)


def _ping_and_forecast(repeats: int) -> tuple[float, float]:
    turns = [(_timed("scontrol", "ping"), _timed("sbatch", "--test-only", *_JOB)) for _ in range(repeats)]
    return statistics.median(ping for ping, _ in turns), statistics.median(forecast for _, forecast in turns)


def _cloud(nodes: int) -> dict[str, object]:
    """`CLOUD` nodes that never finish powering up need no slurmd, and run no job."""
    names = f"node[00001-{nodes:05}]"
    return {
        "MaxJobCount": 1_000_000,
        "ResumeProgram": "/bin/true",
        "SuspendProgram": "/bin/true",
        "SuspendTime": 3600,
        "ResumeTimeout": 3600,
        "NodeName": f"{names} CPUs=128 RealMemory=1000000 Gres=gpu:8 State=CLOUD",
        "PartitionName": f"gpu Nodes={names} Default=YES",
    }


@contextmanager
def controller(folder: Path, more_settings: Mapping[str, object]) -> Iterator[None]:
    """Runs slurmctld and munged. Call it under `run_isolated`."""
    if {each["ifname"] for each in json.loads(_run("ip", "-json", "link", "show", "up"))} != {"lo"}:
        raise RuntimeError("This is not a network namespace of its own.")
    key, munge_socket = folder / "munge.key", folder / "munge.socket"
    key.touch(mode=0o600)
    key.write_bytes(secrets.token_bytes(128))
    settings = {
        "ClusterName": "benchmark",
        "SlurmctldHost": f"{socket.gethostname().partition('.')[0]}(127.0.0.1)",
        "SlurmUser": getpass.getuser(),
        "AuthInfo": f"socket={munge_socket}",
        "StateSaveLocation": folder,
        "SlurmctldPidFile": folder / "slurmctld.pid",
        "SlurmctldDebug": "error",
        "MailProg": "/bin/true",
        "SelectType": "select/cons_tres",
        "GresTypes": "gpu",
        "MessageTimeout": 60,
        **more_settings,
    }
    (folder / "slurm.conf").write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
    files = [f"--{kind}-file={folder / f'munge.{kind}'}" for kind in ("key", "pid", "seed")]
    folder.chmod(0o711)  # munged wants its socket within everyone's reach.
    with (
        daemon(["munged", "--foreground", f"--socket={munge_socket}", *files], folder, munge_socket.exists),
        daemon(["slurmctld", "-D"], folder, _is_up),
    ):
        yield


def _is_up() -> bool:
    return subprocess.run(["scontrol", "ping"], capture_output=True).stdout.rstrip().endswith(b"UP")


@contextmanager
def daemon(command: Sequence[str], folder: Path, is_ready: Callable[[], bool]) -> Iterator[None]:
    log = folder / f"{command[0]}.log"
    with log.open("wb") as sink, subprocess.Popen(command, stdout=sink, stderr=sink, cwd=folder) as process:
        try:
            wait_for(lambda: process.poll() is not None or is_ready(), command[0], seconds=_START_SECONDS)
            if process.poll() is not None:
                raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()[-2000:]}")
            yield
        finally:
            process.kill()


def _pending() -> int:
    return len(_run("squeue", "--noheader", "--states=PENDING", "--format=%i").split())


def _timed(*command: str) -> float:
    began = time.perf_counter()
    _run(*command)
    return time.perf_counter() - began


def _run(*command: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed: {done.stderr}")
    return done.stdout


if __name__ == "__main__":
    main()
