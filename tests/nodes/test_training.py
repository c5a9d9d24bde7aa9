"""A training runs on two nodes, from the `berth` command to its result."""

import subprocess
import sys
import sysconfig
import threading
from pathlib import Path

import pytest

from tests.nodes.site import NAMESPACE, attempt_nodes, output

pytestmark = [pytest.mark.nodes, pytest.mark.torch]

PACKAGES = (
    "torch",
    "torchgen",
    "functorch",
    "numpy",
    "numpy.libs",
    "sympy",
    "mpmath",
    "networkx",
    "typing_extensions.py",
    "filelock",
    "jinja2",
    "markupsafe",
    "fsspec",
)
UNUSED = r"^(test|include|config-3[^/]*|idlelib|site-packages)(/|$)|^bin/(?!torch_shm_manager)"
KILL_TRAINING = "kill -KILL $(ps -o pid,args | awk '/[-]u train.py/ {print $1}')"
SLURM_SCRIPT = """#!/bin/sh
#SBATCH --nodes=2 --ntasks-per-node=1 --gres=gpu:1 --output=%x-%j.out
module load cuda
export MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1) MASTER_PORT=12355
srun python train.py
"""
RANKS_FROM_SLURM = """import os
os.environ.update(RANK=os.environ["SLURM_PROCID"], WORLD_SIZE=os.environ["SLURM_NTASKS"])
"""


@pytest.fixture(scope="module")
def image(shared_site):
    """The image has this machine's Python, with the PyTorch of the tests' environment."""
    packages, python = Path(sysconfig.get_path("purelib")), Path(sys.executable).resolve()
    # This leaves the modules compiled, which the job's user id could not save in the image.
    subprocess.run([sys.executable, "-c", "import torch.distributed.run, torch._dynamo"], check=True)
    trees = [sysconfig.get_path("stdlib"), *(packages / name for name in PACKAGES)]
    files = {
        "usr/local/bin/python": f'#!/bin/sh\nexec {python} "$@"\n',
        "usr/local/bin/torchrun": '#!/bin/sh\nexec python -m torch.distributed.run "$@"\n',
        "app/train.py": Path(__file__).with_name("train.py").read_text(),
    }
    options = {"programs": [python], "trees": trees, "files": files, "skip": UNUSED}
    return shared_site.registry.add("pytorch", **options, Env=[f"PYTHONPATH={packages}"], WorkingDir="/app")


@pytest.mark.long
def test_a_killed_worker_is_retried_and_the_training_resumes_from_its_checkpoint(site, image, tmp_path, request):
    (tmp_path / "job.yaml").write_text("runAsUser: 4321\nvolumes: [home]\ncpu: 500m\nmemory: 1Gi\n")
    options = ["--type=T4", "--nodes=2", "--devices=1", f"--image={image}", "--framework=pytorch", "--retries=1"]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    lines = []
    with site.shell(tmp_path).start(
        "submit", "job.yaml", *options, "-f", "--", "torchrun", "train.py", **streams
    ) as berth:
        give_up = threading.Timer(300, berth.kill)
        request.addfinalizer(give_up.cancel)
        give_up.start()
        for line in berth.stdout:  # Were the log not live, step 3 would never come.
            lines.append(line.rstrip())
            if lines[-1] == "step 3":
                job = next(site.clients["ada"].jobs())
                pod = next(pod["metadata"]["name"] for pod in site.pods(job) if "-worker-" in pod["metadata"]["name"])
                kubectl = ["kubectl", f"--kubeconfig={site.cluster.plane.kubeconfig}", f"--namespace={NAMESPACE}"]
                subprocess.run([*kubectl, "exec", pod, "--", "sh", "-c", KILL_TRAINING], check=True)
    assert berth.returncode == 0, "\n".join(lines)
    assert [line for line in lines if line.startswith(("rank", "step", "y ="))] == [
        *("rank 0 of 2 begins after step 0 as ada", "step 1", "step 2", "step 3"),
        *("rank 0 of 2 begins after step 3 as ada", "step 4", "step 5", "step 6", "y = 2.0 x + 1.0"),
    ]
    job.refresh()
    assert (job.state, [sorted(nodes) for nodes in attempt_nodes(job)]) == ("succeeded", [["a", "b"]] * 2)
    assert [event.raw["details"]["worker"] for event in job.events if event.code == "worker_failed"] == [1]
    assert (site.volumes / f"home/ada/berth-jobs/{job.id}/checkpoint.pt").stat().st_uid == 4321


def test_torchrun_starts_a_process_for_each_card_and_plain_python_one_for_each_node(site, image):
    script = """import torch.distributed as dist
dist.init_process_group("gloo")
print(f"{dist.get_rank()}/{dist.get_world_size()} ", end="")
dist.barrier()"""
    size = {"image": image, "framework": "pytorch", "nodes": 2, "devices_per_node": 2}
    launched = site.submit(["torchrun", "--no-python", "python", "-c", script], **size)
    plain = site.submit(["python", "-c", script], user="bo", **size)
    assert [{word for word in output(launched, worker).split() if word.endswith("/4")} for worker in (0, 1)] == [
        {"0/4", "1/4"},
        {"2/4", "3/4"},
    ]
    assert ["0/2" in output(plain, 0), "1/2" in output(plain, 1)] == [True, True]


def test_an_unchanged_slurm_script_trains_with_ddp_on_two_nodes(site, image, tmp_path):
    (tmp_path / "train.sbatch").write_text(SLURM_SCRIPT)
    (tmp_path / "train.py").write_text(RANKS_FROM_SLURM + Path(__file__).with_name("train.py").read_text())
    options = ["--type=t4", f"--image={image}", "--cpu=500m", "--memory=1Gi", "--follow"]
    said = site.shell(tmp_path).run("submit", "train.sbatch", *options, BERTH_CODE=".").stdout.splitlines()
    assert sorted(line for line in said if line.startswith(("rank", "y ="))) == [
        *("rank 0 of 2 begins after step 0 as root", "rank 1 of 2 begins after step 0 as root"),
        *["y = 2.0 x + 1.0"] * 2,
    ]
