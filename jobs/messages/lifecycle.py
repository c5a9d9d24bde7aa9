"""Messages for the codes in `jobs.codes`: a job's reasons that do not come from the planner, and its events."""

from collections.abc import Iterator, Mapping
from typing import Any

from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from core.units import format_bytes, format_duration, format_file_size, format_list, format_moment
from jobs.codes import EventCode, RunCode, State
from jobs.messages.budgets import limited_for_budget_message
from planning.snapshot import SetAside, UnschedulableReason
from resources.set_aside import set_aside_message


def run_message(code: RunCode, details: Mapping[str, Any]) -> str:
    formatted = {
        "types": format_list(details.get("runsOn", ())),
        "names": format_list(details.get("volumes", ())),
        "variables": format_list(details.get("variables", ())),
        "limit": format_duration(details.get("seconds", 0)),
        "used": format_duration(details.get("usedSeconds", 0)),
        "total": format_duration(details.get("totalSeconds", 0)),
        "awaited": format_list(_("%(worker)s on %(node)s") % each for each in details.get("workers", ())),
        "ids": format_list(f"#{job}" for job in details.get("jobs", ())),
        "numbers": format_list(details.get("indices", ())),
        "paths": format_list(details.get("files", ())),
        "amount": format_bytes(details.get("bytes", 0)),
    }
    own = _template(code, details) % {**details, **formatted}
    if given := details.get("reason"):
        return _("%(sentence)s Reason: %(reason)s") % {"sentence": own, "reason": given}
    if cause := details.get("cause"):
        return _("%(sentence)s The cluster says: %(cause)s") % {"sentence": own, "cause": cause}
    return own


def _not_granted(rule: str) -> str:
    messages = {
        "wrong_type": _("This image does not run on %(deviceType)s. The catalogue lists it for: %(types)s."),
        "not_listed": _("This project may use only images from the catalogue."),
        "volume": _("The project has no volume named %(name)s."),
        "output_volume": _("The job's output folder is on the volume %(name)s, which it can no longer write to."),
        "toleration": _("The project may not tolerate the taint %(name)s."),
        "secret": _("The job's owner has no secret named %(name)s."),
        "secrets_size": _("Together these secrets are larger than 1 MiB, which is the most that a job can be given."),
        "time_limit": _("The project's longest time limit is %(limit)s."),
        "type_time_limit": _("The longest time limit on %(deviceType)s is %(limit)s."),
        "preemptible": _("This project does not allow preemptible jobs."),
        "priority": _("Members can set a priority of up to %(most)s. A manager can go higher."),
        "fixed_id": _("An administrator has fixed this id at %(id)s."),
    }
    return messages[rule]


def _results_lost(why: str) -> str:
    messages = {
        "late": _("The results of worker %(numbers)s are lost: Berth did not come for them before the pod ended."),
        "failed": _("The results of worker %(numbers)s are lost: Berth could not copy them before the pod ended."),
        "partly": _("Some results of worker %(numbers)s are lost: the pod ended before Berth had copied them all."),
        "gone": _("Any results of worker %(numbers)s are lost: the pod was gone before Berth could collect them."),
    }
    lost = _("Any results of worker %(numbers)s are lost.")
    return messages.get(why) or f"{lost} {_why_no_sidecar(why)}"


def _why_no_sidecar(why: str) -> str:
    if why == "no_room":
        return _(
            "The namespace's LimitRange leaves no room for the container that keeps results. "
            "Ask for twice its minimum, or use a volume."
        )
    return _("The container that keeps results cannot start. An administrator should check BERTH_HELPER_IMAGE.")


def _time_limit_sentences(details: Mapping[str, Any]) -> Iterator[str]:
    if "exitCode" in details:
        yield _(
            "The command exited with code %(exitCode)s after the signal before its time limit of %(limit)s, "
            "and so counts as unfinished."
        )
    else:
        yield _("The job reached its time limit of %(limit)s.")
    if details.get("requeued"):
        yield _("It has used %(used)s of its total time of %(total)s, and runs again when there is room.")
        return
    if "totalSeconds" in details:
        yield _("It has used %(used)s of its total time of %(total)s, and is not queued again.")
    yield _("To go on from its output folder, resume it.")


def _template(code: RunCode, details: Mapping[str, Any]) -> str:
    match code:
        case RunCode.NOT_GRANTED:
            return _not_granted(details["rule"])
        case RunCode.HELD if details.get("afterRestore"):
            return _(
                "Held because Berth was restored from a backup, and the job may have run since. "
                "Check its output, then release or cancel it."
            )
        case RunCode.HELD:
            return _("Held by %(by)s until it is released.")
        case RunCode.NO_OUTPUT_FOLDER if "bytes" not in details:
            return _("The job has no writable shared volume, so the files that it writes are lost when it ends.")
        case RunCode.NO_OUTPUT_FOLDER:
            return _(
                "The job has no writable shared volume. Of the files that it writes, Berth keeps those in "
                "$BERTH_OUTPUT_DIR, up to %(amount)s."
            )
        case RunCode.LIMITED_FOR_BUDGET:
            return limited_for_budget_message(details)
        case RunCode.PRIORITY_UNUSED:
            return _("This cluster does not order its queue by priority, so the priority has no effect.")
        case RunCode.MAY_BE_PREEMPTED:
            return _("It may be stopped at any time, with %(limit)s to save its work, and is then run again.")
        case RunCode.FIRST_OF_ARRAY:
            return _("This is about the first job of an array of %(size)s. The others follow as there is room.")
        case RunCode.GOES_ELSEWHERE if "deviceType" in details:
            return _(
                "It goes to the cluster %(cluster)s, since its primary cluster, %(home)s, has no %(deviceType)s nodes."
            )
        case RunCode.GOES_ELSEWHERE:
            return _("It goes to the cluster %(cluster)s, because its primary cluster, %(home)s, cannot start it.")
        case RunCode.MAY_OVERFLOW:
            return _("It may start sooner if another of the project's clusters has room first.")
        case RunCode.VOLUMES_ELSEWHERE:
            return _("It cannot go to the cluster %(cluster)s, which lacks these volumes: %(names)s.")
        case RunCode.FRAMEWORK_CHOSEN if details["framework"] == "plain":
            return _("The options of %(launcher)s say one node, so each of the job's nodes runs it by itself.")
        case RunCode.FRAMEWORK_CHOSEN:
            return _(
                "The command calls %(launcher)s, so the job gets the framework %(framework)s and its nodes work "
                "together. To have each node run the command by itself, choose the framework plain."
            )
        case RunCode.REQUEUED_ITSELF if details.get("requeued") is False:
            return _("The script asked to be queued again, but without its results it would repeat the same work.")
        case RunCode.REQUEUED_ITSELF if details.get("usedUp"):
            return _("The script asked to be queued again, but has used up its total time or its 1,000 requeues.")
        case RunCode.REQUEUED_ITSELF:
            return _("The script asked to be queued again, with scontrol requeue.")
        case RunCode.VARIABLES_LEFT_OUT:
            return _("These variables are private to their owner, and are left out: %(variables)s. Set your own.")
        case RunCode.CLUSTER_SILENT:
            return _("The cluster stopped answering before it got the job, so the job went back to the queue.")
        case RunCode.DEPENDENCIES_PENDING:
            return _("It waits for the end of %(ids)s.")
        case RunCode.DEPENDENCY_NEVER_MET if details["after"] == "success":
            return _("It was to run after the success of #%(job)s, which did not succeed.")
        case RunCode.DEPENDENCY_NEVER_MET:
            return _("It was to run after a failure of #%(job)s, which succeeded.")
        case RunCode.PREEMPTED:
            return _("Stopped to give its devices to a job within quota. It runs again when there is room.")
        case RunCode.NODE_DRAINED:
            return _("Stopped, because an administrator has drained %(node)s. It runs again on other nodes.")
        case RunCode.CODE_UNAVAILABLE:
            return _("The code cannot be fetched from its git repository.")
        case RunCode.INPUTS_UNAVAILABLE:
            return _("Berth cannot copy the job's code or earlier results to worker %(worker)s.")
        case RunCode.RESULTS_AT_RISK:
            warning = _("The job's results will not be collected.")
            return f"{warning} {_why_no_sidecar(details['why'])}"
        case RunCode.RESULTS_TOO_LARGE:
            return _(
                "The results passed the limit of %(amount)s or %(entries)s files. Berth left out files of worker "
                "%(numbers)s, such as %(paths)s. Write less, or use a volume."
            )
        case RunCode.RESULTS_LOST:
            return _results_lost(details["why"])
        case RunCode.SETUP_FAILED if details["step"] == "requirements":
            return _("The requirements could not be installed on worker %(worker)s. Its log says why.")
        case RunCode.SETUP_FAILED:
            return _("The set-up command failed on worker %(worker)s with exit code %(exitCode)s. Its log may say why.")
        case RunCode.PROGRAM_MISSING:
            return _(
                "The image lacks the application's program. Choose an image that has it, or install it with a "
                "set-up command, such as `pip install jupyterlab` or `pip install tensorboard`."
            )
        case RunCode.IDLE:
            return _("The session ended after %(limit)s without a connection or load.")
        case RunCode.IDLE_DEVICES:
            return _("Stopped, because all its devices were idle while others waited for them. You can resume it.")
        case RunCode.SHELL_EXITED:
            return _("The session ended with its shell.")
        case RunCode.SECRET_UNAVAILABLE if details.get("variable"):
            return _("The variable %(name)s cannot be decrypted. Submit the job again with its value.")
        case RunCode.SECRET_UNAVAILABLE:
            return _("The secret %(name)s is gone or cannot be decrypted. Save it again.")
        case RunCode.TIME_LIMIT:
            return " ".join(_time_limit_sentences(details))
        case RunCode.SITE_PAUSED:
            return _("Berth is paused until an administrator reconciles its database, which was restored or copied.")
        case RunCode.CLUSTER_UNREACHABLE:
            return _("The cluster does not answer. The job goes on when it does.")
        case RunCode.CLUSTER_NOT_READY if "queue" in details:
            return _("The project's Volcano Queue, %(queue)s, is not open yet.")
        case RunCode.CLUSTER_NOT_READY:
            return _("The cluster is not ready for this project's jobs; an administrator needs to look.")
        case RunCode.WAITING_FOR_VOLCANO:
            return _("Volcano has not placed the job yet.")
        case RunCode.NOT_PLACED:
            return _("Volcano did not place the job in time, so it went back to its place in the queue.")
        case RunCode.REJECTED:
            return _("The cluster refused the job.")
        case RunCode.WAITING_FOR_WORKERS if not details["count"]:
            return _("Every worker is up. The command starts once they can reach each other by name.")
        case RunCode.WAITING_FOR_WORKERS if details["count"] > len(details["workers"]):
            return _("The command starts once every worker is up. It waits for %(count)s workers, such as %(awaited)s.")
        case RunCode.WAITING_FOR_WORKERS:
            return ngettext(
                "The command starts once every worker is up. It waits for worker %(awaited)s.",
                "The command starts once every worker is up. It waits for workers %(awaited)s.",
                details["count"],
            )
        case RunCode.WORKERS_UNREACHABLE:
            return _(
                "Every worker is up, but they cannot reach each other by name, so the command has not started. "
                "An administrator should check the cluster's DNS and network policies."
            )
        case RunCode.NODE_REFUSED:
            return _("The node %(node)s refused worker %(worker)s, so the command did not run.")
        case RunCode.IMAGE_UNAVAILABLE if "setting" in details:
            return _("An image of Berth's own cannot be pulled. An administrator should check %(setting)s.")
        case RunCode.IMAGE_UNAVAILABLE:
            return _("The image cannot be pulled. Check its name and tag.")
        case RunCode.VOLUME_UNAVAILABLE:
            return _("A volume that the job needs is missing or cannot be mounted.")
        case RunCode.CANNOT_START:
            return _("The container of worker %(worker)s cannot start.")
        case RunCode.START_TOO_SLOW:
            return _("The job had not started after %(limit)s. Fetching its image or its code seems to hang.")
        case RunCode.WORKER_FAILED:
            return _("Worker %(worker)s exited with code %(exitCode)s. Its log may say why.")
        case RunCode.OUT_OF_DISK if "size" in details:
            return _("Worker %(worker)s was evicted for using more than its %(size)s of local disk. Ask for more disk.")
        case RunCode.OUT_OF_DISK:
            return _(
                "Worker %(worker)s was evicted for using %(used)s of local disk when its node ran short. "
                "Ask for that much disk, or write to a volume."
            )
        case RunCode.OUT_OF_MEMORY if details.get("shared"):
            return _("Worker %(worker)s was evicted for using more than its %(size)s of shared memory. Ask for more.")
        case RunCode.OUT_OF_MEMORY if "size" in details:
            return _("Worker %(worker)s was evicted for using more than its %(size)s of memory. Ask for more memory.")
        case RunCode.OUT_OF_MEMORY if details.get("exitCode") == 0:
            return _("A process of worker %(worker)s ran out of memory and was killed. Ask for more memory.")
        case RunCode.OUT_OF_MEMORY:
            return _("Worker %(worker)s ran out of memory and was killed. Ask for more memory.")
        case RunCode.EVICTED if "worker" not in details:
            return _("A worker was evicted or deleted from the cluster.")
        case RunCode.EVICTED:
            return _("Worker %(worker)s was evicted or deleted from the cluster.")
        case RunCode.NODE_SILENT if details["then"] == "retry":
            return _(
                "The node %(node)s, which runs worker %(worker)s, has stopped answering. "
                "Unless it is back within %(limit)s, the job is tried again elsewhere."
            )
        case RunCode.NODE_SILENT if details["then"] == "wait":
            return _(
                "The node %(node)s, which runs worker %(worker)s, has stopped answering. "
                "It may only be cut off, so the job is left to run until Kubernetes gives the node up."
            )
        case RunCode.NODE_SILENT:
            return _(
                "The node %(node)s, which runs worker %(worker)s, has stopped answering. "
                "So have more than half of the cluster's nodes, and meanwhile Berth leaves the job as it is."
            )
        case RunCode.NODE_LOST:
            return _("The node %(node)s, which ran worker %(worker)s, was lost.")
        case RunCode.DELETED_OUTSIDE:
            return _("Someone deleted the Volcano Job outside Berth.")
        case RunCode.STOPPED_BY_VOLCANO:
            return _("Volcano stopped the job (%(phase)s).")
        case RunCode.CANCELLED:
            return _("Cancelled by %(by)s.")
        case RunCode.OWNER_DEACTIVATED:
            return _("Cancelled, because its owner's account was deactivated.")
        case RunCode.OWNER_LEFT_PROJECT:
            return _("Cancelled, because its owner is no longer a member of the project.")
        case RunCode.OUTCOME_LOST:
            return _("Berth was restored from a backup, so how this run ended is not known. Check its output.")
        case RunCode.PODS_STUCK:
            return _("Its pods did not stop, as happens on a dead node. The quota was given back all the same.")


def event_message(code: EventCode, details: Mapping[str, Any]) -> str:
    match code:
        case EventCode.SUBMITTED:
            return _("Submitted by %(by)s.") % details
        case EventCode.RESUMES:
            return _("It goes on in the output folder of #%(job)s.") % details
        case EventCode.RESUMED:
            return _("Resumed as #%(job)s.") % details
        case EventCode.CORRECTED:
            return _("Corrected by %(by)s: %(fields)s.") % {**details, "fields": format_list(details["fields"])}
        case EventCode.RELEASED:
            return _("Released by %(by)s.") % details
        case EventCode.PRIORITY_SET:
            return _("Given priority %(priority)s by %(by)s.") % details
        case EventCode.TIME_LIMIT_SET:
            limit = format_duration(details["seconds"])
            return _("Given a time limit of %(limit)s by %(by)s.") % {**details, "limit": limit}
        case EventCode.DEPENDENCIES_MET:
            return _("Its dependencies are met.")
        case EventCode.OVERFLOWED:
            return _("Sent to the cluster %(cluster)s, because its primary cluster could not start it.") % details
        case EventCode.RETURNED:
            return _("Sent back to its primary cluster, %(cluster)s.") % details
        case EventCode.ADMITTED:
            return _("Admitted as attempt %(attempt)s.") % details
        case EventCode.PLACED:
            return _("Volcano placed every worker.")
        case EventCode.STARTED:
            return _("Every worker started.")
        case EventCode.NODE_SET_ASIDE:
            cause = set_aside_message(SetAside(UnschedulableReason(details["why"]), details["detail"]))
            return _("The job is on %(node)s, which takes no more jobs. %(cause)s") % {**details, "cause": cause}
        case EventCode.DEVICES_IDLE:
            return _devices_idle(details)
        case EventCode.KEPT:
            message = _("%(by)s asked to keep it. It is not stopped for being idle until %(time)s.")
            return message % {"by": details["by"], "time": format_moment(details["until"])}
        case EventCode.NODE_ANSWERS:
            return _("The job's nodes all answer again.")
        case EventCode.RESULTS_COLLECTED:
            message = ngettext(
                "Berth collected the results: %(files)s file, %(size)s.",
                "Berth collected the results: %(files)s files, %(size)s.",
                details["files"],
            )
            return message % {**details, "size": format_file_size(details["size"])}
        case EventCode.REQUEUED if details.get("atLimit"):
            return _("Back in the queue, like a new job.")
        case EventCode.REQUEUED:
            return _("Back in the queue, at its old place.")
        case EventCode.FINISHED:
            return _("Ended: %(state)s.") % {"state": State(details["state"]).label}


def _devices_idle(details: Mapping[str, Any]) -> str:
    facts = {**details, **{name: format_moment(details[name]) for name in ("since", "stopsAt") if name in details}}
    if "stopsAt" not in details:
        return _("Idle since %(since)s: %(idleCards)s of its %(cards)s devices.") % facts
    message = _(
        "All its devices have been idle since %(since)s, and others wait for them, so it is stopped at %(stopsAt)s. "
        "To keep it, press Keep running on its page, or run `berth keep %(job)s`."
    )
    return message % facts
