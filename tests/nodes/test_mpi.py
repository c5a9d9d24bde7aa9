"""Open MPI runs over a real sshd."""

from pathlib import Path

import pytest

from tests.nodes.site import ended, output, whole_log

pytestmark = [pytest.mark.nodes, pytest.mark.mpi]

REPORT = """mpirun sh -c 'echo "$OMPI_COMM_WORLD_RANK/$OMPI_COMM_WORLD_SIZE $BERTH_NODE_RANK $PWD $VALUE $KEY $USER"'"""
USERS = "root:x:0:0::/root:/bin/sh\nuser:x:1000:1000::/tmp:/bin/sh\nsshd:x:100:100::/run/sshd:/bin/false\n"


@pytest.fixture(scope="module")
def image(shared_site):
    trees = [*Path("/usr/lib").glob("*/openmpi/lib/openmpi3"), *Path("/usr/lib").glob("*/pmix2/lib/pmix")]
    trees += ["/usr/share/openmpi", "/etc/openmpi"]
    programs = ["mpirun", "orted", "ssh", "sshd"]
    return shared_site.registry.add("mpi", programs=programs, trees=trees, files={"etc/passwd": USERS})


def test_plain_mpirun_fills_every_slot_with_the_jobs_variables_and_folder(site, image):
    site.clients["ada"].set_secret("KEY", "hush")
    given = {"image": image, "framework": "mpi", "devices_per_node": 2, "working_directory": "/tmp", "secrets": ["KEY"]}
    value = "a 'b' $(c)"
    jobs = {
        (1, "root"): site.submit(REPORT, env={"VALUE": value}, **given),
        (2, "root"): site.submit(REPORT, nodes=2, env={"VALUE": value, "WEBHOOK": "CRI-O"}, **given),
        (2, "user"): site.submit(REPORT, nodes=2, env={"VALUE": value}, run_as_user=1000, **given),
    }
    for (nodes, user), job in jobs.items():
        expected = [f"{rank}/{2 * nodes} {rank // 2} /tmp {value} hush {user}" for rank in range(2 * nodes)]
        assert sorted(output(job).splitlines()) == expected


def test_plain_ssh_reaches_every_host_of_deepspeeds_hostfile(site, image):
    command = 'while read host slots; do ssh -n $host "echo \\$BERTH_NODE_RANK $slots"; done </job/hostfile; exit 3'
    job = ended(site.submit(command, image=image, framework="mpi", nodes=2, devices_per_node=4))
    assert (whole_log(job), job.exit_code) == ("0 slots=4\n1 slots=4\n", 3)


def test_what_keeps_sshd_from_working_is_named_at_once(site, image):
    size = {"framework": "mpi", "nodes": 2}
    jobs = {
        "needs sshd in its image": site.submit("true", **size),
        "User id 4321 has no entry in the image's": site.submit("true", image=image, run_as_user=4321, **size),
        "needs the capability SYS_CHROOT": site.submit("true", image=image, webhook="no added capabilities", **size),
    }
    for advice, job in jobs.items():
        assert advice in ended(job).reasons[0].message


def test_a_slurm_script_that_names_the_framework_runs_mpirun_over_ssh(site, image):
    given = {"image": image, "framework": "mpi", "batch": {"system": "slurm", "runOn": "first-node"}}
    job = site.submit("mpirun sh -c 'echo $BERTH_NODE_RANK' | sort", nodes=2, **given)
    assert output(job) == "0\n1\n"
