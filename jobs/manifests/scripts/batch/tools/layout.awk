# Lays out an srun step. It prints a line with what the step holds, as NODE/CPUS/CARD/CARD for each node, a line with the
# number of tasks and the variables of all, and then the plan. Its arguments are files with the first line of the running
# steps, each named after its process. It exits with 3 if those hold the room, and with 1 and a message if there is none.
function fail(message) { print message; exit 1 }

# Returns how many of `total` things the k-th of `parts` gets. The first get what does not divide.
function share(total, parts, k) { return int(total / parts) + (k <= total % parts) }

function cards_for(k,    tasks) {
  tasks = share(task_count, node_count, k)
  if (cards_per_task != "") return cards_per_task * tasks
  return card_count != "" ? share(card_count, node_count, k) : cards_per_node
}

# A step that names no CPUs takes those of the job's tasks, unless its GPUs already limit it.
function cpus_for(k,    wanted) {
  wanted = share(task_count, node_count, k) * (cpus_per_task ? cpus_per_task : cards_for(k) != "" ? 1 : job_cpus_per_task)
  return overlaps ? 0 : wanted < node_cpus ? wanted : node_cpus
}

function has_room(node, k) {
  return overlaps || (held_cpus[node] + cpus_for(k) <= node_cpus && held_cards[node] + cards_for(k) <= node_cards)
}

# Returns the cards of the task with the local id `local`, out of the `count` in the array `cards`.
function bind(cards, count, local,    kind, values, value, list, i, first, size) {
  kind = substr(binding, 1, index(binding ":", ":") - 1)
  size = split(substr(binding, length(kind) + 2), values, ",")
  value = size ? values[local % size + 1] : ""
  first = 0; size = count
  if (kind == "map_gpu") { first = value + 0; size = 1 }
  if (kind == "single" && value > 0) { first = int(local / value); size = 1 }
  if (kind == "per_task") { first = local * value; size = value + 0 }
  for (i = 0; count && i < size; i++)
    if (kind != "mask_gpu" || has_bit(value, i)) list = list "," cards[(first + i) % count]
  return substr(list, 2)
}

function has_bit(mask, bit,    at, digit) {
  sub(/^0[xX]/, "", mask)
  at = length(mask) - int(bit / 4)
  digit = at > 0 ? index("123456789abcdef", tolower(substr(mask, at, 1))) : 0
  for (bit %= 4; bit > 0; bit--) digit = int(digit / 2)
  return digit % 2
}

function read_held(    i, line, count, items, item, parts, stat) {
  for (i = 1; i < ARGC; i++) {
    stat = "/proc/" substr(ARGV[i], match(ARGV[i], /[0-9]+$/)) "/stat"
    if ((getline line <stat) > 0 && line !~ /\) Z / && (getline line <ARGV[i]) > 0)
      for (item = split(line, items, " "); item > 0; item--) {
        count = split(items[item], parts, "/")
        held_cpus[parts[1]] += parts[2]; held_cards[parts[1]] += count - 2
        while (count > 2) is_held[parts[1], parts[count--]] = 1
      }
    close(stat); close(ARGV[i])
  }
}

# Sets is_required and `required`, its size, and lists the `open_count` nodes that the step may use in `open`.
function list_nodes(    all, names, i, is_known, is_excluded) {
  total = split(job_nodes, all, " ")
  for (i = 1; i <= total; i++) is_known[all[i]] = 1
  for (i = split(excluded, names, " "); i > 0; i--) is_excluded[names[i]] = 1
  for (i = split(wanted, names, " "); i > 0; i--) {
    if (!(names[i] in is_known)) fail(names[i] " is not one of the job's nodes.")
    if (!(names[i] in is_required)) required++
    is_required[names[i]] = 1
  }
  for (i = relative + 1; i <= total; i++) if (!(all[i] in is_excluded)) open[++open_count] = all[i]
}

# Sets node_count and task_count, where the options leave them open.
function count_tasks() {
  if (least_nodes > open_count || !open_count)
    fail("Only " open_count + 0 " of the job's " total " nodes are open to this step.")
  node_count = most_nodes ? most_nodes : required ? required : usual_nodes ? usual_nodes : open_count
  if (node_count > open_count) node_count = open_count
  if (!task_count && tasks_per_node) task_count = tasks_per_node * node_count
  if (!task_count && node_count == (usual_nodes ? usual_nodes : total)) task_count = job_tasks
  if (!task_count) task_count = node_count * (job_tasks ? share(job_tasks, total, 1) : 1)
  if (node_count > task_count) node_count = task_count
  if (card_count > 0 && card_count < node_count) fail("The step has fewer GPUs than nodes.")
  if (cards_for(1) > node_cards)
    fail("The step asks for " cards_for(1) " GPUs on a node, and the job has " node_cards ".")
}

# Fills `chosen`. With more nodes named than it needs, the step takes some of them.
function choose_nodes(    i, k, spare) {
  spare = required > node_count ? node_count : node_count - required
  for (i = 1; i <= open_count && k < node_count; i++) {
    if (open[i] in is_required && required <= node_count) {
      if (!has_room(open[i], k + 1)) exit 3
    } else if (!spare || (required > node_count && !(open[i] in is_required)) || !has_room(open[i], k + 1)) {
      continue
    } else spare--
    chosen[++k] = open[i]
  }
  if (k < node_count) exit 3
}

# Returns the counts in Slurm's notation, such as 3(x2),2.
function tasks_by_node(    fuller, least) {
  fuller = task_count % node_count; least = int(task_count / node_count)
  return (fuller ? repeated(least + 1, fuller) "," : "") repeated(least, node_count - fuller)
}

function repeated(count, times) { return count (times > 1 ? "(x" times ")" : "") }

BEGIN {
  read_held()
  list_nodes()
  count_tasks()
  choose_nodes()
  for (k = 1; k <= node_count; k++) node_list = node_list (k > 1 ? "," : "") chosen[k]
  common = "SLURM_NTASKS=" task_count " SLURM_NPROCS=" task_count " SLURM_STEP_NUM_TASKS=" task_count
  common = common " SLURM_NNODES=" node_count " SLURM_STEP_NUM_NODES=" node_count " SLURM_STEP_NODELIST=" node_list
  common = common " 'SLURM_TASKS_PER_NODE=" tasks_by_node() "' 'SLURM_STEP_TASKS_PER_NODE=" tasks_by_node() "'"
  if (tasks_per_node) common = common " SLURM_NTASKS_PER_NODE=" tasks_per_node
  if (cpus_per_task) common = common " SLURM_CPUS_PER_TASK=" cpus_per_task

  for (k = 1; k <= node_count; k++) {
    node = chosen[k]; tasks = share(task_count, node_count, k); needed = cards_for(k)
    held = held node "/" cpus_for(k); count = 0; all_cards = ""; ids = ""
    for (card = 0; card < node_cards && (needed == "" || count < needed + 0); card++) {
      if (needed != "" && !overlaps) { if ((node, card) in is_held) continue; held = held "/" card }
      cards[count++] = card; all_cards = all_cards "," card
    }
    held = held " "
    for (local = 0; local < tasks; local++) {
      id[local] = is_cyclic ? local * node_count + k - 1 : next_id++
      ids = ids "," id[local]
    }
    for (local = 0; local < tasks; local++) {
      line = node " " id[local] " " (k - 1) " SLURM_PROCID=" id[local] " SLURM_LOCALID=" local " SLURM_NODEID=" (k - 1)
      line = line " SLURM_GTIDS=" substr(ids, 2) " SLURM_STEP_GPUS=" substr(all_cards, 2) " SLURM_GPUS_ON_NODE=" count
      if (has_gpus && (needed != "" || binding ~ /:/)) line = line " CUDA_VISIBLE_DEVICES=" bind(cards, count, local)
      plan = plan "\n" line
    }
  }
  print held; print task_count " " common plan
}
