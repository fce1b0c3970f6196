# Roles for people, which nothing binds. Bind them in the namespaces of Applications.
#
# A command puts its question to the hub by a Lease.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: towline-asker
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create, watch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: towline-log-reader
rules:
  - apiGroups: [argoproj.io]
    resources: [applications/logs]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: towline-revision-previewer
rules:
  - apiGroups: [argoproj.io]
    resources: [applications/revisions]
    verbs: [get]
