# shellcheck shell=busybox disable=SC2154,SC2086,SC2016
# Saves the facts of the job that are a user's text, and its secrets. Its arguments are the set-up command, the script and
# the script's arguments. BERTH_MASKED names the secrets: each is a variable, or ARGUMENT:FIRST_BYTE:LENGTH.
{
  printf 'job_id=%s array_id=%s array_index=%s\n' "$BERTH_JOB_ID" "${BERTH_ARRAY_ID-}" "${BERTH_ARRAY_INDEX-}"
  printf 'node_cpus=%s node_cards=%s has_gpus=%s\n' "$BERTH_CPUS_PER_NODE" "$BERTH_DEVICES_PER_NODE" "${BERTH_HAS_GPUS-}"
  printf 'node_address=%s\n' "$BERTH_POD_IP"
  printf 'job_name=%s\n' "$(quote "${SLURM_JOB_NAME-${PBS_JOBNAME-}}")"
  printf 'job_user=%s\n' "$(quote "$BERTH_USER")"
  printf 'output_folder=%s\n' "$(quote "$BERTH_OUTPUT_DIR")"
  printf 'termination_log=%s\n' "$(quote "$BERTH_TERMINATION_LOG")"
  printf 'start_folder=%s\n' "$(quote "$PWD")"
} >"$folder/job"

LC_ALL=C $busybox awk 'BEGIN {
  count = split(ENVIRON["BERTH_MASKED"], names, " ")
  for (i = 1; i <= count; i++) {
    secret = split(names[i], span, ":") == 3 ? substr(ARGV[span[1] + 2], span[2] + 1, span[3]) : ENVIRON[names[i]]
    for (line = split(secret, lines, /[ \t\r]*\n[ \t]*/); line > 0; line--)
      if (length(lines[line]) >= 8) print lines[line]
  }
}' - "$@" >"$folder/secrets"
