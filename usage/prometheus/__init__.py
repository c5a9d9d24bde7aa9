"""Real device use, as dcgm-exporter and Ascend's npu-exporter report it to a Prometheus."""
