"""What Berth knows about each maker of accelerators. Discovery, pod specs, validation and metrics all read this."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from kube.ascend import CHIP_NAME
from planning.snapshot import DeviceKind


@dataclass(frozen=True)
class Vendor:
    kind: DeviceKind
    domain: str  # The prefix of each of the vendor's resource names ends in this.
    whole: str  # A pattern for the resources that count whole devices.
    slices: str = ""  # A pattern for the resources that count parts of devices.

    # Node labels, of which the first that a node has is used.
    model_labels: tuple[str, ...] = ()
    memory_labels: tuple[str, ...] = ()
    model_prefix: str = ""  # It is put before a model name that lacks it.

    # The container runtime hands out the devices that these variables name, whatever the pod asked for.
    visibility_variables: tuple[str, ...] = ()
    no_device_value: str | None = None  # The value with which they give no device. None: it is not known.
    other_forbidden_variables: tuple[str, ...] = ()  # Patterns for variables that also give access or lift limits.

    # The exporter's metrics, each with the factor to percent or to MiB. For a card, the first that exists is used.
    utilization_metrics: Mapping[str, float] = field(default_factory=dict)
    memory_metrics: Mapping[str, float] = field(default_factory=dict)


_CLOUD_MODEL_LABELS = (
    "cloud.google.com/gke-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
    "k8s.amazonaws.com/accelerator",
    "aliyun.accelerator/nvidia_name",
)
_CLOUD_MEMORY_LABELS = ("karpenter.k8s.aws/instance-gpu-memory", "aliyun.accelerator/nvidia_mem")

NVIDIA_GPU = "nvidia.com/gpu"
NVIDIA = Vendor(
    DeviceKind.GPU,
    domain="nvidia.com",
    whole=r"nvidia\.com/gpu",
    slices=r"nvidia\.com/(mig-.+|gpu\.shared)",
    model_labels=("nvidia.com/gpu.product", *_CLOUD_MODEL_LABELS),
    memory_labels=("nvidia.com/gpu.memory", *_CLOUD_MEMORY_LABELS),
    visibility_variables=("NVIDIA_VISIBLE_DEVICES",),
    no_device_value="void",
    other_forbidden_variables=(r"NVIDIA_MIG_\w+", "NVIDIA_IMEX_CHANNELS", "CUDA_DISABLE_CONTROL"),
    utilization_metrics={
        "DCGM_FI_DEV_GPU_UTIL": 1,
        "DCGM_FI_DEV_GPU_UTIL_RATIO": 100,
        "DCGM_FI_PROF_GR_ENGINE_ACTIVE": 100,  # MIG slices have only the profiling metrics.
        "DCGM_FI_PROF_GR_ENGINE_UTIL_RATIO": 100,
    },
    memory_metrics={"DCGM_FI_DEV_FB_USED": 1, "DCGM_FI_DEV_FB_USED_BYTES": 2**-20},
)
VENDORS = (
    NVIDIA,
    Vendor(
        DeviceKind.GPU,
        domain="amd.com",
        whole=r"amd\.com/(gpu|spx_nps\d)",
        slices=r"amd\.com/[a-z]px_nps\d",
        model_labels=("amd.com/gpu.product-name", *_CLOUD_MODEL_LABELS),
        memory_labels=("amd.com/gpu.vram", *_CLOUD_MEMORY_LABELS),
        visibility_variables=("AMD_VISIBLE_DEVICES",),
        no_device_value="none",
    ),
    Vendor(
        DeviceKind.NPU,
        domain="huawei.com",
        whole=r"huawei\.com/(Ascend910|Ascend310P?|npu)|npu\.huawei\.com/NPU",
        model_labels=(CHIP_NAME,),
        memory_labels=("mind-cluster/npu-chip-memory",),
        model_prefix="Ascend",
        visibility_variables=("ASCEND_VISIBLE_DEVICES",),
        no_device_value="",
        other_forbidden_variables=("ASCEND_RUNTIME_OPTIONS",),
        utilization_metrics={"container_npu_utilization": 1, "npu_chip_info_utilization": 1},
        memory_metrics={"container_npu_used_memory": 1, "npu_chip_info_hbm_used_memory": 1},
    ),
    Vendor(
        DeviceKind.NPU,
        domain="cambricon.com",
        whole=r"cambricon\.com/mlu\d*",
        slices=r"cambricon\.com/mlu\d*\.(share|mim-.+)",
        model_labels=("Model",),
        visibility_variables=("CAMBRICON_VISIBLE_DEVICES",),
    ),
    Vendor(
        DeviceKind.GPU,
        domain="hygon.com",
        whole=r"hygon\.com/dcu",
        slices=r"hygon\.com/dcu-share-.+",
        visibility_variables=("DCU_VISIBLE_DEVICES", "HYGON_VISIBLE_DEVICES"),
    ),
    Vendor(
        DeviceKind.NPU,
        domain="habana.ai",
        whole=r"habana\.ai/gaudi",
        model_labels=("habana.ai/device.type",),
        visibility_variables=("HABANA_VISIBLE_DEVICES",),
    ),
)

# A pattern for the variables that users may not set.
FORBIDDEN_VARIABLES = "|".join(
    name for vendor in VENDORS for name in (*vendor.visibility_variables, *vendor.other_forbidden_variables)
)
UTILIZATION_METRICS = {name: factor for vendor in VENDORS for name, factor in vendor.utilization_metrics.items()}
MEMORY_METRICS = {name: factor for vendor in VENDORS for name, factor in vendor.memory_metrics.items()}


def no_device_variables(resource: str) -> dict[str, str]:
    """Returns the variables that hide every vendor's devices from a container, except those of `resource`'s vendor.

    Without them, a container that asked for no GPU sees all of them if its image sets NVIDIA_VISIBLE_DEVICES=all.
    """
    return {
        name: vendor.no_device_value
        for vendor in VENDORS
        if vendor.no_device_value is not None and not resource.partition("/")[0].endswith(vendor.domain)
        for name in vendor.visibility_variables
    }
