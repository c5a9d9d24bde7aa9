from jobs.models import Image, Job, ProjectPolicy, Volume
from resources.models import DeviceType


def test_a_volume_is_granted_and_a_wrong_one_is_not(lab, console):
    volume = {"project": lab.project.pk, "name": "data", "kind": "nfs", "server": "nas", "mount_path": "/data"}
    assert "This kind of volume needs it." in console.save(Volume, volume).text
    console.save(Volume, {**volume, "path": "/sets"})
    assert "nas:/sets" in console.text(Volume, "changelist")


def test_a_policy_with_its_lists_left_empty_is_saved(lab, console):
    lists = {"tolerations": "", "capabilities": '["IPC_LOCK"]', "image_pull_secrets": ""}
    console.save(ProjectPolicy, {"project": lab.project.pk, "max_time_limit_seconds": 60, **lists})
    policy = ProjectPolicy.objects.get()
    assert (policy.tolerations, policy.capabilities, lab.forecast(1)["timeLimitSeconds"]) == ([], ["IPC_LOCK"], 60)


def test_an_image_is_tied_to_device_types(console):
    console.save(Image, {"reference": "busybox", "device_types": [DeviceType.objects.get().pk]})
    assert Image.objects.get().device_types.get().name == "T4"


def test_jobs_are_held_and_released_and_their_timeline_says_so(lab, console):
    job = Job.objects.get(pk=lab.submit())
    console.act("hold", job)
    assert lab.job(job.pk)["held"] is True
    console.act("release", job)
    assert "Released by admin." in console.text(job)
