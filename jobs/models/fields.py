"""The fields that a user sets on a job. Each is declared here and nowhere else.

`JobSpec`, the API, job files, the form, the job page, the admin and the SDK's types all follow from these declarations.
A new field also needs a migration, its use in `jobs.manifests`, and a row in docs/jobs.md.
"""

from typing import Any

from django.db import models
from django.utils.translation import gettext_lazy as _

from accounts.models import MAX_UNIX_ID
from core.units import format_duration
from jobs import validators
from jobs.models.choices import Framework, Signal
from jobs.models.declaration import DECLARED, Api, Form, Notation, Section, declare
from planning.request import JobKind
from resources.validators import validate_label_key, validate_object_name

MAX_COUNT = 1_000_000
MAX_TIME_LIMIT = 366 * 24 * 3600
MAX_PRIORITY = 1_000_000
MAX_PORT = 65535
MIN_IDLE_SECONDS = 10

JOB_KINDS = [(JobKind.REGULAR.value, _("Regular")), (JobKind.DISTRIBUTED.value, _("Distributed"))]


def time_range_message() -> str:
    return _("Write a time between 1 s and %(most)s.") % {"most": format_duration(MAX_TIME_LIMIT)}


class SubmittedJob(models.Model):
    # Amounts are stored as they were typed. If `cpu` or `memory` is empty, admission computes a default.
    cpu = declare(
        models.CharField(_("CPU"), max_length=32, blank=True),
        Api("On each node, such as 16 or 500m.", validators.validate_cpu),
        Form(Section.AMOUNTS, _("On each node, such as 16 or 500m.")),
        reset_by_script=True,
    )
    memory = declare(
        models.CharField(_("memory"), max_length=32, blank=True),
        Api("On each node, such as 64Gi.", validators.validate_memory),
        Form(Section.AMOUNTS, _("On each node, such as 64Gi.")),
        reset_by_script=True,
    )
    disk = declare(
        models.CharField(_("disk"), max_length=32, blank=True),
        Api(
            "Local scratch space on each node, such as 200Gi. It is set aside, and is also a limit.",
            validators.validate_disk,
        ),
        Form(Section.STORAGE, _("Local scratch space on each node, such as 200Gi. It is also a limit."), position=1),
    )

    # The form has a picker of its own for these three.
    kind = declare(
        models.CharField(_("kind"), max_length=16, choices=JOB_KINDS),
        Api("Omitted: distributed if nodes is above 1.", optional=True),
        default=JobKind.REGULAR,
    )
    nodes = declare(models.PositiveIntegerField(_("nodes")), Api(limits=(1, MAX_COUNT), optional=True), default=1)
    devices_per_node = declare(
        models.PositiveIntegerField(_("devices per node")),
        Api("Required, except on a CPU-only type.", limits=(0, MAX_COUNT), optional=True),
        default=0,
    )

    # The value is {"cores", "memory"}, or null for whole cards.
    share = declare(
        models.JSONField(_("share of each card"), null=True, blank=True),
        Api("Omitted or null: whole cards."),
        reset_by_script=True,
    )
    shared_memory = declare(
        models.CharField(_("shared memory"), max_length=32, blank=True),
        Api("The size of /dev/shm, which counts as memory. Omitted: half.", validators.validate_memory),
        Form(Section.STORAGE, _("The size of /dev/shm. By default half of the memory.")),
    )

    name = declare(
        models.CharField(_("name"), max_length=255),
        form=Form(Section.WORK, prose=True),
        affects_placement=False,
        reset_by_script=True,
    )
    image = declare(
        models.CharField(_("image"), max_length=512),
        Api(validator=validators.validate_image),
        Form(Section.WORK, placeholder="pytorch/pytorch:latest"),
        affects_placement=False,
    )
    command = declare(
        models.TextField(_("command")),
        Api("Shell text."),
        Form(Section.WORK, _("Shell text."), "python train.py", rows=3, wide=True),
        affects_placement=False,
        reset_by_script=True,
    )
    application = declare(
        models.CharField(_("application"), max_length=63, blank=True),
        Api("Makes the job a session of this application, which gives the command and a default name and image."),
        Form(Section.SESSION, _("It runs in place of a command."), menu=True, prose=True, shapes_forecast=True),
        affects_placement=False,
        reset_by_script=True,
    )
    idle_timeout_seconds = declare(
        models.PositiveIntegerField(_("idle timeout (seconds)"), null=True, blank=True),
        Api("A session ends after so long without a connection or load.", limits=(1, MAX_TIME_LIMIT)),
        Form(
            Section.SESSION,
            _("The session ends after so long without a connection or load."),
            _("Default"),
            _("Idle timeout"),
            needs="application",
        ),
        notation=Notation.DURATION,
        affects_placement=False,
        reset_by_script=True,
    )
    ports = declare(
        models.JSONField[Any, list[int]](_("ports"), default=list, blank=True),
        Api("The job's page links to these. An application's own port comes first.", limits=(1, MAX_PORT)),
        Form(Section.SESSION, _("The job's page links to these, such as 7860, 8265.")),
        notation=Notation.NUMBERS,
        affects_placement=False,
    )
    tensorboard_jobs = declare(
        models.JSONField[Any, list[int]](_("jobs for TensorBoard"), default=list, blank=True),
        Api("The session gets these jobs' event files in $BERTH_EVENTS_DIR, as they grow.", limits=(1, 2**62)),
        Form(Section.SESSION, _("Ids of jobs, running or ended, whose curves it shows."), needs="application"),
        notation=Notation.NUMBERS,
        affects_placement=False,
        reset_by_script=True,
    )
    # The value is stored as the API spells it. Null means that the command is shell text.
    batch = declare(
        models.JSONField(_("batch script"), null=True, blank=True),
        Api("The command is a batch script, with its own #!."),
        affects_placement=False,
        reset_by_script=True,
    )
    # Some values are stored encrypted: see `jobs.credentials`.
    env = declare(
        models.JSONField(_("environment variables"), default=dict, blank=True),
        Api("One that looks like a credential is hidden from all but its owner."),
        Form(
            Section.ENVIRONMENT,
            _("One NAME=value on each line. Members of the project can read them, except tokens and passwords."),
            rows=4,
            wide=True,
        ),
        notation=Notation.PAIRS,
        affects_placement=False,
        reset_by_script=True,
    )
    secrets = declare(
        models.JSONField[Any, list[str]](_("secrets"), default=list, blank=True),
        Api("The caller's secrets, each as a variable of its name.", validators.validate_variable_name),
        Form(Section.SECRETS, "", _("You have no secrets yet."), label=_("Secrets to pass as variables"), menu=True),
        notation=Notation.NAMES,
        affects_placement=False,
    )

    framework = declare(
        models.CharField(_("framework"), max_length=16, choices=Framework, default=Framework.PLAIN),
        Api("Omitted: plain, or on several nodes that of a launcher in the command, such as torchrun or mpirun."),
        Form(Section.FRAMEWORK, wide=True),
        affects_placement=False,
        default="",
    )
    parameter_servers = declare(
        models.PositiveIntegerField(_("parameter servers"), default=0),
        Api("TensorFlow only.", limits=(0, 1000)),
        Form(
            Section.FRAMEWORK,
            _("They run without devices, one to a node."),
            "0",
            wide=True,
            framework=Framework.TENSORFLOW,
        ),
        reset_by_script=True,
    )
    parameter_server_cpu = declare(
        models.CharField(max_length=32, blank=True),
        Api("For each parameter server.", validators.validate_cpu),
        Form(Section.FRAMEWORK, "", _("Default"), _("CPU per parameter server"), framework=Framework.TENSORFLOW),
        reset_by_script=True,
    )
    parameter_server_memory = declare(
        models.CharField(max_length=32, blank=True),
        Api("For each parameter server.", validators.validate_memory),
        Form(Section.FRAMEWORK, "", _("Default"), _("Memory per parameter server"), framework=Framework.TENSORFLOW),
        reset_by_script=True,
    )

    code_snapshot = declare(
        models.PositiveBigIntegerField(_("code snapshot"), null=True, blank=True),
        Api("The id of a snapshot of a folder. Each worker starts in a copy of it.", limits=(1, 2**62)),
        Form(Section.CODE, _("Each node starts in a copy of it. Members of the project can read it.")),
        affects_placement=False,
    )
    git_repository = declare(
        models.CharField(_("git repository"), max_length=512, blank=True),
        Api(validator=validators.validate_repository),
        Form(Section.CODE, _("Checked out on each node, over HTTPS or SSH.")),
        affects_placement=False,
    )
    git_revision = declare(
        models.CharField(_("revision"), max_length=255, blank=True),
        Api(validator=validators.validate_revision),
        Form(Section.CODE, _("A branch, a tag or a commit."), needs="gitRepository"),
        affects_placement=False,
    )
    git_secret = declare(
        models.CharField(max_length=100, blank=True),
        Api("A secret that holds a token or a key."),
        Form(
            Section.CODE,
            _("A token or an SSH key, for a private repository."),
            label=_("Git secret"),
            menu=True,
            needs="gitRepository",
        ),
        affects_placement=False,
    )
    working_directory = declare(
        models.CharField(_("working directory"), max_length=1024, blank=True),
        Api(validator=validators.validate_printable),
        Form(Section.CODE, _("By default the snapshot or the checkout, else the image's.")),
        affects_placement=False,
        reset_by_script=True,
    )
    requirements = declare(
        models.CharField(_("requirements file"), max_length=1024, blank=True),
        Api("A requirements.txt in the job's code, which pip installs on each worker.", validators.validate_printable),
        Form(
            Section.CODE,
            _("A file in the job's code, such as requirements.txt. pip installs it on each worker."),
            position=1,
        ),
        affects_placement=False,
    )
    setup = declare(
        models.TextField(_("set-up command"), blank=True),
        Api("Shell text that runs first on each worker. The command gets the variables that it exports."),
        Form(
            Section.CODE,
            _("Shell text that runs first on each worker. The command gets the variables that it exports."),
            position=1,
            rows=2,
            wide=True,
        ),
        affects_placement=False,
    )
    resume_from = declare(
        models.PositiveBigIntegerField(_("resumes job"), null=True, blank=True),
        Api("An ended job or array of the caller's, whose output folder this job goes on in.", limits=(1, 2**62)),
        Form(
            Section.STORAGE,
            _("The id of an ended job of yours. This job goes on in its output folder."),
            position=2,
            shapes_forecast=True,
        ),
        affects_placement=False,
    )
    volumes = declare(
        models.JSONField(_("volumes"), null=True, blank=True),
        Api("Omitted or null: all of the project's.", validate_object_name),
        Form(Section.STORAGE, placeholder=_("This project has no volumes."), position=-1, menu=True),
        notation=Notation.NAMES,
    )
    run_as_user = declare(
        models.PositiveIntegerField(_("user id"), null=True, blank=True),
        Api(limits=(0, MAX_UNIX_ID)),
        Form(Section.IDENTITY, _("A number. By default the image's.")),
        affects_placement=False,
    )
    run_as_group = declare(
        models.PositiveIntegerField(_("group id"), null=True, blank=True),
        Api(limits=(0, MAX_UNIX_ID)),
        Form(Section.IDENTITY, _("A number. By default the image's.")),
        affects_placement=False,
    )

    node_selector = declare(
        models.JSONField[Any, dict[str, str]](_("node selector"), default=dict, blank=True),
        Api(validator=validators.validate_node_selector),
        Form(Section.PLACEMENT, _("One label=value on each line."), label=_("Node labels"), rows=2, wide=True),
        notation=Notation.PAIRS,
        reset_by_script=True,
    )
    avoid_nodes = declare(
        models.JSONField[Any, list[str]](_("nodes to avoid"), default=list, blank=True),
        Api(validator=validate_object_name, max_names=1000),
        Form(Section.PLACEMENT, _("Names, separated by commas.")),
        notation=Notation.NAMES,
        reset_by_script=True,
    )
    tolerations = declare(
        models.JSONField[Any, list[str]](_("tolerations"), default=list, blank=True),
        Api("Keys of taints, from those that the project was granted.", validate_label_key),
        Form(Section.PLACEMENT, position=1, menu=True),
        notation=Notation.NAMES,
    )
    topology_key = declare(
        models.CharField(_("topology label"), max_length=317, blank=True),
        Api(
            "A node label, such as a rack's or a zone's, that must be the same on all the job's nodes.",
            validate_label_key,
        ),
        Form(Section.PLACEMENT, _("All the job's nodes share its value, such as one rack.")),
        reset_by_script=True,
    )

    time_limit_seconds = declare(
        models.PositiveIntegerField(_("time limit (seconds)"), null=True, blank=True),
        Api(limits=(1, MAX_TIME_LIMIT)),
        Form(Section.LIMITS, _("For each attempt, such as 90m, 12h, 2d or 1:30:00."), _("No limit"), _("Time limit")),
        notation=Notation.DURATION,
        reset_by_script=True,
    )
    total_time_seconds = declare(
        models.PositiveIntegerField(_("total time (seconds)"), null=True, blank=True),
        Api(
            "At its time limit the job is queued again, until its attempts have had this much time.",
            limits=(1, MAX_TIME_LIMIT),
        ),
        Form(
            Section.LIMITS,
            _("At its time limit the job is queued again, until it has had this much."),
            _("Not queued again"),
            _("Total time"),
        ),
        notation=Notation.DURATION,
        reset_by_script=True,
    )
    signal_before_seconds = declare(
        models.PositiveIntegerField(_("signal before the limit (seconds)"), null=True, blank=True),
        Api(
            "The command gets a signal this long before its time limit. Omitted: 300 if `signal` is given, else none.",
            limits=(1, MAX_TIME_LIMIT),
        ),
        Form(
            Section.LIMITS,
            _("Time to save a checkpoint, such as 5m. A command that exits after the signal counts as unfinished."),
            label=_("Signal before the limit"),
        ),
        notation=Notation.DURATION,
        affects_placement=False,
        reset_by_script=True,
    )
    signal = declare(
        models.CharField(_("signal"), max_length=8, choices=Signal, blank=True),
        Api("Omitted: USR1 if `signalBeforeSeconds` is given, else none."),
        Form(Section.LIMITS, _("SIGUSR1 by default. Choosing one without a time sends it 5 minutes before.")),
        affects_placement=False,
        reset_by_script=True,
    )
    retries = declare(
        models.PositiveIntegerField(_("retries"), default=0),
        Api("Further attempts after a worker fails.", limits=(0, 100)),
        Form(Section.LIMITS, _("Further attempts after a failure."), "0"),
        affects_placement=False,
        reset_by_script=True,
    )
    requeue = declare(
        models.BooleanField(_("requeue"), default=False),
        Api("Run again if the cluster takes a worker away, as a job with `retries` does."),
        Form(Section.LIMITS, _("Run again if a node is lost or drained. A job with retries always does.")),
        affects_placement=False,
        reset_by_script=True,
    )
    email_on = declare(
        models.JSONField[Any, list[str]](_("email on"), default=list, blank=True),
        Api("Any of start, end and failure, or never. Omitted: as the owner has chosen for all jobs."),
        Form(Section.EMAIL, _("If none is ticked, your Notifications page decides."), menu=True, prose=True),
        notation=Notation.NAMES,
        affects_placement=False,
        reset_by_script=True,
    )

    priority = declare(
        models.IntegerField(_("priority"), default=0),
        Api("Higher goes first, where the cluster orders by it.", limits=(-MAX_PRIORITY, MAX_PRIORITY)),
        Form(Section.QUEUE, _("Higher goes first, where the cluster orders by it."), "0", shapes_forecast=True),
        affects_placement=False,
        reset_by_script=True,
    )
    preemptible = declare(
        models.BooleanField(_("preemptible"), default=False),
        Api("Borrow idle devices beyond the quotas."),
        Form(Section.QUEUE, label=_("Quota")),
        reset_by_script=True,
    )
    dependencies = declare(
        models.JSONField(_("dependencies"), default=list, blank=True),
        form=Form(
            Section.QUEUE,
            _("Ids of jobs or arrays: 12 waits for its success, failure:13 for its failure, any:14 for its end."),
            label=_("Start after"),
            wide=True,
            shapes_forecast=True,
        ),
        notation=Notation.DEPENDENCIES,
        affects_placement=False,
        reset_by_script=True,
    )
    array_indices = declare(
        models.CharField(_("array indices"), max_length=255, blank=True),
        Api(
            "Such as 0-9, 1,3,7 or 0-100:10. One job is made for each, with it in BERTH_ARRAY_INDEX.",
            validators.parse_indices,
        ),
        Form(
            Section.ARRAY,
            _("Such as 0-9 or 1,3,7. Each job finds its own in BERTH_ARRAY_INDEX."),
            label=_("Indices"),
            shapes_forecast=True,
        ),
        affects_placement=False,
        reset_by_script=True,
    )
    sweep = declare(
        models.JSONField[Any, list[dict[str, list[str]]]](_("sweep"), default=list, blank=True),
        Api(
            "Makes an array with a job for each combination of values, which it gets as variables. One grid or a list."
        ),
        Form(
            Section.ARRAY,
            _("LR=0.1,0.01 BATCH=32,64 makes four jobs, each with its $LR and $BATCH. Each further line adds its own."),
            position=-1,
            rows=2,
            wide=True,
            shapes_forecast=True,
        ),
        notation=Notation.GRIDS,
        affects_placement=False,
        reset_by_script=True,
    )
    array_max_running = declare(
        models.PositiveIntegerField(_("most running at once"), null=True, blank=True),
        Api(limits=(1, MAX_COUNT)),
        Form(Section.ARRAY, placeholder=_("No limit")),
        affects_placement=False,
        reset_by_script=True,
    )

    class Meta:
        abstract = True


JOB_FIELDS = {field.name: field for field in DECLARED}
