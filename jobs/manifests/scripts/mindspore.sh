# shellcheck shell=sh disable=SC2153
# MindSpore takes an IP address for its scheduler, and msrun starts one on the node that has this address.
if [ -z "${MS_SCHED_HOST-}" ]; then
  if [ "$BERTH_NODE_COUNT" -eq 1 ]; then
    MS_SCHED_HOST=$BERTH_LEADER_ADDRESS
  elif [ "$BERTH_NODE_RANK" -eq 0 ]; then
    MS_SCHED_HOST=$BERTH_POD_IP
  else
    command -v getent >/dev/null || fail "The image has no getent to look up the address of node 0 with."
    _deadline=$(($(date +%s) + BERTH_WAIT_SECONDS))
    until _found=$(getent ahosts "$BERTH_LEADER_ADDRESS"); do
      [ "$(date +%s)" -lt "$_deadline" ] || fail "Node 0, $BERTH_LEADER_ADDRESS, got no address in time."
      sleep 1
    done
    MS_SCHED_HOST=${_found%% *}
  fi
fi
export MS_SCHED_HOST

# msrun reads no variables. Without --join it returns at once, which would end the container.
export BERTH_MSRUN_OPTIONS="--worker_num=$MS_WORKER_NUM --local_worker_num=$((BERTH_PROCESS_COUNT / BERTH_NODE_COUNT)) \
--master_addr=$MS_SCHED_HOST --master_port=$MS_SCHED_PORT --node_rank=$BERTH_NODE_RANK --join=True"
