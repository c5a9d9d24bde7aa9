"""A lab with Ascend nodes, whose device type is called NPU."""

from jobs.manifests.names import rank_table_name
from resources.models import DeviceType
from sandbox.chips import ASCEND_910
from sandbox.demo_data import make_ascend_node

CONFIG_MAPS = "/api/v1/namespaces/berth-vision/configmaps?labelSelector=ring-controller.atlas"


def load_ascend(lab, nodes=2, chips=8, labels=None):
    DeviceType.objects.create(name="NPU", kind="npu", resource=ASCEND_910, node_selector={"pool": "npu"})
    labels = {"pool": "npu", **(labels or {})}
    lab.load(*(make_ascend_node(f"npu-{n}", chips, labels=labels) for n in range(nodes)), rule="flexible")


def read_table(api, manifest):
    name = rank_table_name(manifest["metadata"]["name"])
    return api.get(f"/api/v1/namespaces/{manifest['metadata']['namespace']}/configmaps/{name}")
