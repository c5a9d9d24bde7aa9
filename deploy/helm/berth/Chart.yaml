apiVersion: v2
name: berth
description: Submits GPU and NPU training jobs to Kubernetes with Volcano
type: application
version: 0.1.0
appVersion: 0.1.0
