# shellcheck shell=sh
# The kubelet brings the mounted ConfigMap up to date a minute or so after Ascend Operator has filled it in.
_source=$BERTH_RANK_TABLE_SOURCE
_way_out="To run without a table, set RANK_TABLE_FILE to nothing in the job's variables."
_deadline=$(($(date +%s) + BERTH_WAIT_SECONDS))
_tries=0
# The table is copied, because torch_npu takes no symbolic link, and the operator empties the table when a pod goes.
until cat "$_source" 2>/dev/null >"$RANK_TABLE_FILE" && grep -q '"status" *: *"completed"' "$RANK_TABLE_FILE"; do
  [ "$(date +%s)" -lt "$_deadline" ] ||
    fail "The HCCL rank table was not complete after $BERTH_WAIT_SECONDS seconds. Does the cluster run Ascend Operator? $_way_out"
  [ $((_tries % 60)) -ne 0 ] || say "Waiting for Ascend Operator to complete the HCCL rank table $_source."
  _tries=$((_tries + 1))
  sleep 1
done

# Node 0 is the table's last server. Move it to the front, and every rank along with it.
if [ -n "${BERTH_LEADER_IS_LAST-}" ]; then
  command -v awk >/dev/null || fail "The image has no awk to put the HCCL rank table in order with. $_way_out"
  _table=$(LC_ALL=C awk -v step="$BERTH_DEVICES_PER_NODE" -v total="$BERTH_PROCESS_COUNT" '
    { gsub(/[ \t\r]/, ""); text = text $0 }
    END {
      rank = "\"rank_id\":\""; list = "\"server_list\":["
      count = split(text, part, rank); text = part[1]
      for (i = 2; i <= count; i++) text = text rank ((part[i] + step) % total) substr(part[i], index(part[i], "\""))
      first = index(text, list) + length(list); size = length(text)
      for (at = first; at <= size; at++) {
        sign = substr(text, at, 1)
        if (sign == "{" && !depth++) last = at
        if (sign == "}") depth--
        if (sign == "]" && !depth) break
      }
      if (count - 1 != total || last <= first) exit 1
      print substr(text, 1, first - 1) substr(text, last, at - last) "," substr(text, first, last - first - 1) substr(text, at)
    }' "$RANK_TABLE_FILE") || fail "The HCCL rank table $_source does not list this job's $BERTH_PROCESS_COUNT chips. $_way_out"
  printf '%s\n' "$_table" >"$RANK_TABLE_FILE"
fi
[ "$_tries" -eq 0 ] || say "The HCCL rank table is complete."
