"""Fakes Volcano and the kubelet with ordinary API clients, which therefore also work on a real kube-apiserver."""
