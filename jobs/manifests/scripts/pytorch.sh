# shellcheck shell=sh
# Volcano appends MASTER_ADDR and MASTER_PORT after the pod's own variables, which therefore cannot refer to them.
export NODE_RANK="${NODE_RANK:-$BERTH_NODE_RANK}"
export PET_NODE_RANK="${PET_NODE_RANK:-$NODE_RANK}"
export PET_MASTER_ADDR="${PET_MASTER_ADDR:-$MASTER_ADDR}"
export PET_MASTER_PORT="${PET_MASTER_PORT:-$MASTER_PORT}"
