# shellcheck shell=sh disable=SC2153
# MindSpore takes an IP address for its scheduler, and msrun starts one on the node that has this address.
export MS_SCHED_HOST="${MS_SCHED_HOST:-${_leader_ip:-$BERTH_LEADER_ADDRESS}}"

# msrun reads no variables. Without --join it returns at once, which would end the container.
export BERTH_MSRUN_OPTIONS="--worker_num=$MS_WORKER_NUM --local_worker_num=$((BERTH_PROCESS_COUNT / BERTH_NODE_COUNT)) \
--master_addr=$MS_SCHED_HOST --master_port=$MS_SCHED_PORT --node_rank=$BERTH_NODE_RANK --join=True"
