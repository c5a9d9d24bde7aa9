# Only for BERTH_DEVICE_POLICY, after rbac.yaml. Whoever may write admission policies can block any request.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: berth-device-policy}
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    verbs: [get, list, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: berth-device-policy}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: berth-device-policy}
subjects: [{kind: ServiceAccount, name: berth, namespace: berth}]
