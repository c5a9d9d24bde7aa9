"""The variables that each framework's command sees."""

import json

import pytest

from jobs.manifests import decisive_pod_names
from jobs.models import Framework

ON_EVERY_NODE = [framework for framework in Framework if framework != Framework.MPI]


@pytest.mark.parametrize("nodes", [1, 3])
@pytest.mark.parametrize("framework", ON_EVERY_NODE)
def test_every_node_knows_its_rank_and_the_others(bench, framework, nodes):
    command = "echo $BERTH_NODE_RANK $BERTH_NODE_COUNT $BERTH_DEVICES_PER_NODE $BERTH_LEADER_ADDRESS $BERTH_HOSTS"
    run = bench.run(f"{command} $BERTH_POD_IP", framework=framework, nodes=nodes, devices=4)
    said = [log.split() for log in run.logs()]
    hosts = [words[-1] for words in said] if nodes > 1 else ["127.0.0.1"]
    assert [words[:-1] for words in said] == [
        [str(i), str(nodes), "4", hosts[0], ",".join(hosts)] for i in range(nodes)
    ]
    assert decisive_pod_names(run.manifest) == run.names


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_users_value_wins_over_the_launchers_and_volcanos(bench, nodes):
    env = {"MASTER_PORT": "1 $(x) '\"", "PET_NPROC_PER_NODE": "3", "VC_TASK_INDEX": "9"}
    command = 'echo "$PET_MASTER_PORT|$PET_NPROC_PER_NODE|$VC_TASK_INDEX|$PET_NODE_RANK|$WORLD_SIZE"'
    secret = {"secrets": ["WORLD_SIZE"], "secret_values": {"WORLD_SIZE": "7"}}
    run = bench.run(command, framework="pytorch", nodes=nodes, env=env, **secret)
    assert run.logs() == [f"1 $(x) '\"|3|9|{rank}|7\n" for rank in range(nodes)]
    names = [entry["name"] for entry in run.pods()[-1]["spec"]["containers"][0]["env"]]
    assert len(names) == len(set(names))


def test_torch_npu_starts_a_process_for_each_chip(bench):
    run = bench.run("echo $PET_NNODES $PET_NPROC_PER_NODE $PET_NODE_RANK", framework="torch-npu", nodes=2, devices=8)
    assert run.logs() == ["2 8 0\n", "2 8 1\n"]


def test_msrun_is_given_node_0s_ip_address(bench):
    run = bench.run("echo $BERTH_POD_IP $BERTH_MSRUN_OPTIONS", framework="mindspore", nodes=2, devices=8)
    leader = run.log(0).split()[0]
    assert run.log(1).split()[1:] == [
        *("--worker_num=16", "--local_worker_num=8", f"--master_addr={leader}", "--master_port=8118"),
        *("--node_rank=1", "--join=True"),
    ]


@pytest.mark.parametrize("nodes", [1, 2])
def test_tensorflow_workers_are_equals(bench, nodes):
    configs = [json.loads(log) for log in bench.run('echo "$TF_CONFIG"', framework="tensorflow", nodes=nodes).logs()]
    assert [config["task"] for config in configs] == [{"type": "worker", "index": i} for i in range(nodes)]
    assert {role: len(hosts) for role, hosts in configs[0]["cluster"].items()} == {"worker": nodes}


def test_a_job_with_parameter_servers_ends_with_its_chief(bench):
    bench.grant()
    command = """echo "$TF_CONFIG"; touch "$BERTH_OUTPUT_DIR/$HOSTNAME"
        [[ $HOSTNAME == *chief* ]] || sleep 60
        until [ $(ls "$BERTH_OUTPUT_DIR" | wc -l) = 4 ]; do sleep 0.1; done"""
    run = bench.run(command, framework="tensorflow", nodes=2, parameter_servers=2)
    tasks = [tuple(json.loads(log.splitlines()[0])["task"].values()) for log in run.logs()]
    assert tasks == [("chief", 0), ("worker", 0), ("ps", 0), ("ps", 1)]
    assert (run.phase, decisive_pod_names(run.manifest)) == ("Completed", run.names[:1])
