# The sync options keep an Application that manages the agent from removing it, which no revert
# could undo.
apiVersion: v1
kind: Namespace
metadata:
  name: towline-agent
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: towline-agent
  namespace: towline-agent
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
---
# The agent applies whatever works and Git hold, roles included, so no shorter list would do.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: towline-agent
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
rules:
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: ["*"]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: towline-agent
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: towline-agent
subjects:
  - kind: ServiceAccount
    name: towline-agent
    namespace: towline-agent
