# Renovate edits the chart's version here. Applying this file to the hub rolls it out.
apiVersion: argoproj.io/v1alpha1
kind: ApplicationSet
metadata:
  name: cache
  namespace: argocd
  annotations:
    towline.dev/soak: 10m
    towline.dev/on-failure: rollback
spec:
  generators:
    - clusters: {selector: {matchExpressions: [{key: env, operator: Exists}]}}
  strategy:
    type: RollingSync
    rollingSync:
      steps:
        - matchExpressions: [{key: env, operator: In, values: [dev]}]
        - matchExpressions: [{key: env, operator: In, values: [prod]}]
          maxUpdate: 25%
  template:
    metadata:
      name: "cache-{{name}}"
      labels:
        env: "{{metadata.labels.env}}"
        apps.open-cluster-management.io/pull-to-ocm-managed-cluster: "true"
      annotations:
        apps.open-cluster-management.io/ocm-managed-cluster: "{{name}}"
        argocd.argoproj.io/skip-reconcile: "true"
    spec:
      project: default
      source:
        repoURL: https://charts.example.com
        chart: cache
        targetRevision: 2.3.1
      destination: {server: "https://kubernetes.default.svc", namespace: cache}
      syncPolicy:
        automated: {prune: true, selfHeal: true}
        syncOptions: [CreateNamespace=true]
