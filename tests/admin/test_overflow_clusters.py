from jobs.models import Job, Volume
from resources.models import Cluster


def rows(*clusters):
    named = {f"cluster_links-{row}-cluster": cluster.pk for row, cluster in enumerate(clusters)}
    return {"cluster_links-TOTAL_FORMS": len(clusters), **named}


def test_rows_are_added_traded_and_removed_unless_a_job_is_there(lab, console):
    main, east, west = lab.cluster, Cluster.objects.create(name="east"), Cluster.objects.create(name="west")

    def stored():
        return [link.cluster for link in lab.project.cluster_links.all()]

    console.save(lab.project, rows(main, east, west))
    Job.objects.filter(pk=lab.submit()).update(cluster=east)
    console.save(lab.project, rows(main, west, east))
    assert stored() == [main, west, east]
    assert "unfinished jobs in east (1)" in console.save(lab.project, {"cluster_links-2-DELETE": "on"}).text
    assert "duplicate" in console.save(lab.project, rows(main, east, east)).text
    console.save(lab.project, {"cluster_links-1-DELETE": "on"})
    assert stored() == [main, east]


def test_a_volumes_further_clusters_are_ticked_and_unticked(lab, console):
    east = Cluster.objects.create(name="east")
    volume = Volume.objects.create(project=lab.project, name="data", claim="data", mount_path="/data")
    for ticked in ([east.pk], []):
        console.save(volume, {"also_in": ticked})
        assert Volume.objects.get().also_in == ticked
