apiVersion: v1
kind: ServiceAccount
metadata:
  name: towline-hub
  namespace: towline
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: towline-hub
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: towline-hub
subjects:
  - kind: ServiceAccount
    name: towline-hub
    namespace: towline
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: towline-hub
  namespace: towline
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [towline-hub]
    verbs: [get, list, watch, update]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [towline-stood-aside, towline-brake, towline-notified]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: towline-hub
  namespace: towline
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: towline-hub
subjects:
  - kind: ServiceAccount
    name: towline-hub
    namespace: towline
