"""The background work, and how it treats jobs and clusters."""

from berth.settings.environment import REDIS_URL, env

# Background work, for each cluster: the function, and the seconds between runs when nothing wakes it.
BERTH_DUTIES = {
    "collect": ("resources.poller.collect", 5),
    "admit": ("jobs.scheduler.cycle.admit", 5),
    "overflow": ("jobs.overflow.duty.overflow", 5),
    "foresee": ("jobs.scheduler.start_estimates.foresee", 5),
    "track": ("jobs.reconciler.attempts.reconcile_attempts", 2),
    "sweep": ("jobs.reconciler.garbage_collection.collect_garbage", 15),
    "keep_logs": ("jobs.reconciler.log_collector.collect_logs", 2),
    "pack_logs": ("jobs.logs.archiving.archive_logs", 10),
    "notify": ("jobs.lifecycle.notifications.send_notifications", 5),
    "mirror": ("jobs.reconciler.quota_sync.sync_quotas", 30),
    "sample": ("usage.sampling.sample", 60),
}
# Those that call the cluster. While it is silent they take turns, as each would wait out the same timeouts.
BERTH_CALLING_DUTIES = ("collect", "track", "sweep", "keep_logs", "mirror")
# Work that goes on until it is stopped, and the seconds between tries to take it over.
BERTH_STANDING_DUTIES = {
    "heartbeat": ("jobs.restore.heartbeat.run_heartbeat", 2),
    "watch": ("resources.watcher.watch", 5),
}
# Those that go on for a restored or copied database, besides `collect`. They only tell jobs why they wait.
BERTH_DUTIES_WHILE_PAUSED = ("admit", "foresee")
# Celery queues for what keeps things in memory, each meant for one process with threads. The rest goes to `celery`.
BERTH_DUTY_QUEUES = {"watch": "collector", "admit": "planner", "foresee": "planner", "overflow": "planner"}

# Up to this many open jobs in a cluster, a web process makes its own pass. Beyond, it answers from the published one.
BERTH_FEW_JOBS = env.int("BERTH_FEW_JOBS", 50)

BERTH_MIRRORS = env.bool("BERTH_MIRRORS", True)
BERTH_DEVICE_POLICY = env.bool("BERTH_DEVICE_POLICY", False)
# Docker Hub's plain tags are linked against glibc, and would not run when copied into a job's image.
BERTH_HELPER_IMAGE = env.str("BERTH_HELPER_IMAGE", "busybox:1.37.0-musl")
BERTH_GIT_IMAGE = env.str("BERTH_GIT_IMAGE", "alpine/git:v2.49.1")
BERTH_GIT_KNOWN_HOSTS = env.str("BERTH_GIT_KNOWN_HOSTS", "", multiline=True)

CELERY_BROKER_URL = REDIS_URL
CELERY_BROKER_TRANSPORT_OPTIONS = {"socket_timeout": 2, "socket_connect_timeout": 2}
CELERY_BROKER_CONNECTION_MAX_RETRIES = None
CELERY_TASK_IGNORE_RESULT = True
# A worker that is given no --queues serves all of these.
CELERY_TASK_QUEUES = {name: {"exchange": name, "routing_key": name} for name in ("celery", *BERTH_DUTY_QUEUES.values())}
CELERY_TASK_TIME_LIMIT = 600
CELERY_WORKER_PREFETCH_MULTIPLIER = 1
CELERY_WORKER_HIJACK_ROOT_LOGGER = False
CELERY_BEAT_SCHEDULER = "celery.beat:Scheduler"  # The schedule is fixed, so it needs no file.
CELERY_BEAT_SCHEDULE = {
    name: {
        "task": "resources.tasks.start_duty",
        "args": [name],
        "schedule": every,
        "options": {"expires": every * 2, "queue": BERTH_DUTY_QUEUES.get(name)},
    }
    for name, (_, every) in (BERTH_DUTIES | BERTH_STANDING_DUTIES).items()
}
