"""Times srun in one script, under Slurm and on two real nodes. It needs what tests/batch/slurm_answers.py does.

python -m benchmarks.steps
"""

import re
from collections.abc import Iterable

from benchmarks import harness
from tests.batch.slurm_answers import run_under_slurm

_CASES = {
    "20 steps in turn, of 4 tasks on 2 nodes": "for i in $(seq 20); do srun true; done",
    "20 steps in turn, of 1 task": "for i in $(seq 20); do srun -N1 -n1 true; done",
    "40 steps at once, for 4 GPUs": "for i in $(seq 40); do srun -N1 -n1 --exact --gres=gpu:1 true & done; wait",
    "400,000 lines from 4 tasks": "srun seq 100000",
    "200 MB from a task on the other node": "srun -N1 -n1 -r1 head -c 200000000 /dev/zero",
}
_SCRIPT = "#!/bin/bash\n#SBATCH -N 2 --ntasks-per-node=2 --gres=gpu:2\nTIMEFORMAT='took %R'\n" + "".join(
    f"time {{ {{ {command}; }} >/dev/null 2>&1; }}\n" for command in _CASES.values()
)


def main() -> None:
    with harness.site("sqlite") as folder:
        from tests.nodes.site import output, running_site

        (script := folder / "steps.sh").write_text(_SCRIPT)
        slurm = _read_times(run_under_slurm(script)["steps"]["output"])
        (cluster := folder / "cluster").mkdir()
        with running_site(cluster, "a", "b") as site:
            image = site.registry.add("bash", programs=["bash"])
            batch = site.clients["ada"].read_script(_SCRIPT).job["batch"]
            job = site.submit(_SCRIPT, batch=batch, image=image, nodes=2, devices_per_node=2)
            berth = _read_times(output(job).splitlines())
    print("| | Slurm | Berth | Speed |\n|---|---|---|---|")
    for title, theirs, ours in zip(_CASES, slurm, berth, strict=True):
        print(f"| {title} | {theirs:.2f} s | {ours:.2f} s | {theirs / ours:.2f} × |")


def _read_times(lines: Iterable[str]) -> list[float]:
    return [float(found[1]) for line in lines if (found := re.fullmatch(r"took ([0-9.]+)", line))]


if __name__ == "__main__":
    main()
