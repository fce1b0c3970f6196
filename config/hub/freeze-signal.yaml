# Lets agents learn at once that the switch has gone off. The ConfigMap names the models that are
# off, and nothing else. It is in kube-public, where a Role would not survive a change of namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: towline-freeze-signal
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [towline-freeze-signal]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: towline-freeze-signal
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: towline-freeze-signal
subjects:
  # Those that `towline cluster add` has joined, and those that OCM has registered.
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:serviceaccounts
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:open-cluster-management:managed-clusters
