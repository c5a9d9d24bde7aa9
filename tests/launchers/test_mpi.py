"""The generated pods with the real sshd and Open MPI."""

import pwd

import pytest

from jobs.manifests import decisive_pod_names

pytestmark = pytest.mark.mpi

REPORT = """mpirun sh -c 'echo "$OMPI_COMM_WORLD_RANK/$OMPI_COMM_WORLD_SIZE $BERTH_NODE_RANK $PWD $VALUE $KEY"'"""


@pytest.fixture(autouse=True)
def on_loopback(bench):
    bench.runtime.image_env |= {"OMPI_MCA_oob_tcp_if_include": "lo", "OMPI_MCA_btl_tcp_if_include": "lo"}


@pytest.mark.parametrize("nodes", [1, 2])
def test_plain_mpirun_fills_every_slot_with_the_jobs_variables_and_folder(bench, nodes):
    bench.grant()
    given = {"env": {"VALUE": "a 'b' $(c)"}, "secrets": ["KEY"], "secret_values": {"KEY": "hush"}}
    run = bench.run(REPORT, framework="mpi", nodes=nodes, devices=2, working_directory="/data", **given)
    folder = bench.runtime.shared("data")
    assert run.phase == "Completed", run.logs()
    assert sorted(line for line in run.log().splitlines() if not line.startswith("berth:")) == [
        f"{rank}/{2 * nodes} {rank // 2} {folder} a 'b' $(c) hush" for rank in range(2 * nodes)
    ]
    assert decisive_pod_names(run.manifest) == run.names[:1]


def test_plain_ssh_reaches_every_host_of_deepspeeds_hostfile(bench):
    command = (
        """while read host slots; do ssh -n $host "echo \\$BERTH_NODE_RANK $slots"; done < /job/hostfile; exit 3"""
    )
    run = bench.run(command, framework="mpi", nodes=2, devices=8)
    assert (run.log().splitlines()[-2:], run.exit_code()) == (["0 slots=8", "1 slots=8"], 3)


def test_node_0_waits_for_a_late_node(bench):
    def start(launch):
        if launch.env["BERTH_FIRST_RANK"] != "0":
            launch.argv[2] = f"sleep 1.5\n{launch.argv[2]}"
        return bench.runtime.start(launch)

    bench.lab.runtime.start = start
    run = bench.run("ssh ${BERTH_HOSTS#*,} echo reached", framework="mpi", nodes=2)
    assert (run.phase, run.log().splitlines()[-1]) == ("Completed", "reached")


@pytest.mark.usefixtures("as_root")
def test_it_runs_without_root(bench):
    user = next((each for each in pwd.getpwall() if each.pw_uid and each.pw_shell.endswith("sh")), None)
    if user is None:
        pytest.skip("needs an ordinary user with a login shell")
    run = bench.run("mpirun id -u", framework="mpi", nodes=2, run_as_user=user.pw_uid, run_as_group=user.pw_gid)
    assert run.log().splitlines()[-2:] == [str(user.pw_uid)] * 2, run.logs()


@pytest.mark.usefixtures("as_root")
def test_a_user_id_without_a_name_is_explained(bench):
    run = bench.run("true", framework="mpi", nodes=2, run_as_user=54321)
    assert run.phase == "Failed"
    assert "User id 54321 has no entry in the image's /etc/passwd" in "".join(run.logs())


def test_an_image_without_sshd_is_explained(bench):
    bench.runtime.image = dict.fromkeys(["/usr/sbin", "/sbin"], "/nowhere")
    run = bench.run("true", framework="mpi", nodes=2)
    assert run.phase == "Failed"
    assert "needs sshd in its image" in "".join(run.logs())
