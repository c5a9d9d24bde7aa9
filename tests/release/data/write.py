"""Has the installed release of Berth write a small site, and packs it for the tests. README.md has the command."""

import json
import re
import shutil
import sys
import tarfile
import tempfile
import time
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path

sys.path += [str(Path.cwd()), str(Path(__file__).parents[1])]

from installation import HOST, Installation, wait_for

from sandbox import Sandbox
from sandbox.loopback import LoopbackServer, Reply
from tests.support.cluster_objects import node, pod
from tests.support.servers import MariaDB

# The tests end this command when they choose.
ENDLESS = "echo before $BERTH_NODE_RANK; sleep infinity"
SITE = {
    "clusters": [{"name": "main", "ordering": "priority", "placementTimeoutSeconds": 3600}],
    "deviceTypes": [
        {"name": "T4", "resource": "nvidia.com/gpu", "nodeSelector": {"gpuType": "T4"}, "rule": "flexible"}
    ],
    "users": [
        {"name": "admin", "administrator": True},
        {"name": "ada", "email": "ada@example.com", "uid": 1001, "gid": 1001},
        {"name": "mei", "identities": [{"issuer": "ldap", "subject": "1"}]},
        {"name": "gone", "active": False},
    ],
    "projects": [
        {
            "name": "vision",
            "cluster": "main",
            "description": "视觉组 🎉",
            "quotas": {"T4": 24},
            "defaultMemberQuotas": {"T4": 12},
            "caps": {"cpu": 512, "memory": "4Ti", "runningJobs": 40},
            "policy": {"maxTimeLimitSeconds": 86400, "maxPriority": 5, "allowPreemptible": True, "graceSeconds": 20},
            "volumes": [{"name": "home", "claim": "home", "mountPath": "/home/me", "perUser": True}],
            "members": [{"user": "ada", "quotas": {"T4": 16}}, {"user": "mei"}, {"user": "lead", "role": "manager"}],
        },
        {"name": "speech", "cluster": "main", "quotas": {"T4": 4}, "members": [{"user": "bo"}]},
    ],
    "images": [{"reference": "busybox", "description": "Small", "deviceTypes": ["T4"]}],
}
USERS = ("admin", "ada", "mei", "lead", "bo")
CLAIM = {"kind": "PersistentVolumeClaim", "metadata": {"name": "home", "namespace": "berth-vision"}, "spec": {}}
CLUSTER = [*(node(name) for name in ("a", "b", "c", "spare")), pod("external", "c", gpu=1), CLAIM]


def job_body(name, command, devices=1, **fields):
    basics = {"project": "vision", "deviceType": "T4", "image": "busybox"}
    return basics | {"name": name, "command": command, "devicesPerNode": devices, **fields}


class Writer:
    def __init__(self, berth, box):
        self.berth, self.box, self.call = berth, box, berth.call
        self.facts = {"jobs": {}, "tokens": berth.tokens}

    def install(self):
        printed = self.berth.admin("apply", "-", stdin=json.dumps(SITE))
        self.facts["links"] = dict(re.findall(r"^  (\S+)  http://[^/]+(/set-password/\S+)$", printed, re.MULTILINE))
        self.berth.tokens |= zip(USERS, self.berth.admin("token", *USERS).split(), strict=True)

    def sign_in(self):
        http, password = self.berth.http, "a throwaway password"
        form = http.get(self.facts["links"].pop("ada"), follow_redirects=True)
        fields = {"new_password1": password, "new_password2": password}
        fields["csrfmiddlewaretoken"] = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', form.text)[1]
        assert http.post(form.url, data=fields).is_redirect
        self.facts |= {"password": password, "cookies": dict(http.cookies)}
        http.cookies.clear()

    def configure(self, receiver):
        call, next_month = self.call, (datetime.now(UTC) + timedelta(days=30)).isoformat()
        wait_for(lambda: call("ada", "GET", "/inventory").get("T4", {}).get("capacity"), "the inventory")
        call("ada", "PUT", "/secrets/KEY", {"value": "值 of the secret"})
        call("ada", "PATCH", "/notices", {"language": "zh-hans"})
        call("ada", "POST", "/tokens", {"name": "laptop"})
        call("lead", "PATCH", "/projects/vision/members/mei", {"quotas": {"T4": 2}})
        increase = {"deviceType": "T4", "amount": 2, "reason": "Deadline", "endsAt": next_month}
        call("lead", "POST", "/projects/vision/raises", increase | {"user": "mei"})
        call("admin", "POST", "/projects/vision/raises", increase)
        template = job_body("template", "python train.py", env={"LR": "0.1"})
        call("ada", "POST", "/templates", {"name": "mine", "job": template})
        call("lead", "POST", "/templates", {"name": "ours", "job": template, "shared": True})
        repair = {"name": "repair", "cluster": "main", "purpose": "maintenance", "nodes": ["spare"]}
        call("admin", "POST", "/reservations", repair)
        nights = {"weekdays": ["mon", "fri"], "startTime": "20:00", "endTime": "08:00", "timeZone": "Asia/Shanghai"}
        nightly = {"name": "nightly", "cluster": "main", "purpose": "project", "project": "speech", "nodes": ["c"]}
        call("admin", "POST", "/reservations", nightly | {"startsAt": next_month, "recurrence": nights})
        self.facts["webhook"] = call("admin", "POST", "/webhooks", {"name": "chat", "url": receiver})

    def submit(self, name, command, devices=1, *, user="ada", **fields):
        body = job_body(name, command, devices, **fields)
        self.facts["jobs"][name] = self.call(user, "POST", "/jobs", body, **{"Idempotency-Key": name})["id"]
        return self.facts["jobs"][name]

    def reach(self, job_id, state, *steps):
        """Steps the named controllers, by default all of them, until the job is in that state."""

        def is_there():
            for step in steps or [self.box.stand_ins.settle]:
                step()
            return self.berth.job(job_id)["state"] == state

        wait_for(is_there, f"job {job_id} to be {state}")

    def add_finished_jobs(self):
        for number in range(3):  # These runs give similar jobs an estimate.
            self.reach(self.submit(f"succeeded {number}", "echo 训练 🎉; sleep 1; echo done"), "succeeded")
        self.reach(self.submit("failed twice", "echo try $BERTH_ATTEMPT; exit 3", retries=1), "failed")
        self.reach(self.submit("other project", "echo hello", user="bo", project="speech"), "succeeded")
        self.reach(array := self.submit("finished array", "exit $BERTH_ARRAY_INDEX", arrayIndices="0-1"), "succeeded")
        self.reach(array + 1, "failed")
        self.reach(self.submit("never met", "true", dependencies=[{"job": array, "after": "success"}]), "cancelled")
        self.reach(cancelled := self.submit("cancelled", ENDLESS), "running")
        self.call("lead", "POST", f"/jobs/{cancelled}/cancel")
        self.reach(cancelled, "cancelled")
        wait_for(
            lambda: self.box.stand_ins.settle() or not self.box.api.list("/apis/batch.volcano.sh/v1alpha1/jobs"),
            "the logs to be archived and the Volcano Jobs deleted",
        )

    def add_open_jobs(self):
        parts = self.box.stand_ins
        self.reach(retry := self.submit("held retry", "sleep 6; exit $BERTH_ATTEMPT", retries=1), "running")
        self.call("ada", "POST", f"/jobs/{retry}/hold")
        self.reach(retry, "queued")
        private = {"secrets": ["KEY"], "env": {"HF_TOKEN": "hf-private-value", "LR": "0.1"}}
        running = self.submit("running", ENDLESS, 4, nodes=2, framework="pytorch", timeLimitSeconds=7200, **private)
        self.reach(running, "running")
        self.reach(self.submit("preemptible", ENDLESS, user="mei", preemptible=True), "running")
        self.reach(stopping := self.submit("stopping", ENDLESS), "running")
        for job_id, worker in ((running, 0), (running, 1), (stopping, 0)):
            path = f"/jobs/{job_id}/logs?worker={worker}"
            wait_for(lambda path=path: "before" in self.call("ada", "GET", path)["text"], "a running job's log")

        # From here on the kubelet stands still, which leaves each job in its state.
        self.call("ada", "POST", f"/jobs/{stopping}/cancel")
        self.reach(self.submit("starting", "echo started"), "starting", parts.jobs.step, parts.scheduler.step)
        scheduling = self.submit("scheduling", "echo scheduled")
        path = f"/apis/batch.volcano.sh/v1alpha1/jobs?labelSelector=berth/job-id%3D{scheduling}"
        wait_for(lambda: self.box.api.list(path), "a Volcano Job")
        queued = self.submit("queued", "echo queued", 8, priority=3, **private)
        self.submit("dependent", "echo dependent", dependencies=[{"job": running, "after": "success"}])
        self.submit("queued array", "echo $BERTH_ARRAY_INDEX", 8, arrayIndices="1-3", arrayMaxRunning=2)
        wait_for(lambda: self.berth.job(queued)["reasons"], "the reason why a job waits")

    def finish(self):
        call = self.call
        wait_for(lambda: call("admin", "GET", "/usage/trends.csv").count("\n") > 1, "a usage sample")
        wait_for(
            lambda: {each["state"] for each in call("admin", "GET", "/deliveries")["results"]} == {"sent"}, "notices"
        )
        # The receiver's port will be another program's when the tests run.
        disabled = {"url": "https://chat.example.invalid/", "enabled": False}
        call("admin", "PATCH", f"/webhooks/{self.facts['webhook']['id']}", disabled)
        time.sleep(15)  # Lets the published plan and its start times catch up.

    def record_answers(self):
        common = ["/me", "/quotas", "/tokens", "/secrets", "/notices", "/templates", "/reservations", "/inventory"]
        common += ["/jobs", "/jobs?foldArrays=true", "/usage/hours?groupBy=project,user", "/queue"]
        requests = [(user, path) for user in USERS for path in common]
        requests += [("lead", f"/projects/vision/{path}") for path in ("members", "raises", "options")]
        requests += [
            ("admin", path) for path in ("/site", "/audit?limit=200", "/webhooks", "/deliveries", "/usage/trends")
        ]
        for job in self.call("admin", "GET", "/jobs")["results"]:
            user, path = job["user"], f"/jobs/{job['id']}"
            requests.append((user, path))
            for attempt in self.call(user, "GET", path)["attempts"]:
                logs = [f"?attempt={attempt['number']}&worker={worker}" for worker in range(job["nodes"])]
                parts = ["/manifest", *(f"/logs{kind}{query}" for query in logs for kind in ("", "/download"))]
                requests += [(user, path + part) for part in parts]
        return {f"{user} {path}": self.call(user, "GET", path) for user, path in requests}


def write(folder, database_url):
    packed = folder / "packed"
    packed.mkdir()
    with Sandbox(folder / "cluster", items=CLUSTER, stand_ins=False, persist=True) as box:
        berth = Installation(folder / "home", box.kubeconfig, database_url)
        berth.environment["BERTH_FEW_JOBS"] = "0"  # The plan is published even for so few jobs.
        writer, receiver = Writer(berth, box), LoopbackServer(lambda request: Reply(200, b""))
        receiver.start()
        writer.install()
        with berth.serving():
            writer.sign_in()
            writer.configure(f"http://{HOST}:{receiver.port}/")
            writer.add_finished_jobs()
            writer.add_open_jobs()
            writer.finish()
        receiver.stop()
    shutil.copy(folder / "cluster/state.json", packed)
    shutil.copytree(berth.home, packed / "home", ignore=shutil.ignore_patterns("doorbell"))  # That is a named pipe.
    berth.admin("backup", packed / "backup")
    writer.facts["written_at"] = now = int(time.time()) + 1
    with berth.serving(frozen_at=now):
        answers = writer.record_answers()
    for name, content in (("facts", writer.facts), ("answers", answers)):
        (packed / f"{name}.json").write_text(json.dumps(content, indent=1))
    return packed


def without_owner(entry):
    entry.uid, entry.gid, entry.uname, entry.gname = 0, 0, "", ""
    return entry


def main(database):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        packed = write(folder, stack.enter_context(MariaDB()).url if database == "mariadb" else None)
        with tarfile.open(Path(__file__).with_name(f"{database}.tar.xz"), "w:xz") as archive:
            for path in sorted(packed.iterdir()):
                archive.add(path, path.name, filter=without_owner)


if __name__ == "__main__":
    if sys.argv[1:] not in (["sqlite"], ["mariadb"]):
        sys.exit("Name the database: sqlite or mariadb.")
    main(sys.argv[1])
