# The end-to-end tests run the hub under this role and the one in account.yaml.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: towline-hub
rules:
  # Delivering Applications, and generating them from sets.
  - apiGroups: [argoproj.io]
    resources: [applications]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [argoproj.io]
    resources: [applicationsets]
    verbs: [get, list, watch, patch]
  - apiGroups: [argoproj.io]
    resources: [applicationsets/status]
    verbs: [patch]
  - apiGroups: [argoproj.io]
    resources: [appprojects]
    verbs: [list, watch]
  - apiGroups: [work.open-cluster-management.io]
    resources: [manifestworks]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [apps.open-cluster-management.io]
    resources: [multiclusterapplicationsetreports]
    verbs: [list, watch, create, update, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]

  # The freeze signal, in kube-public. It is read and created by the rule for GitOpsClusters below.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [towline-freeze-signal]
    verbs: [patch, delete]

  # Writing what agents report over gRPC.
  - apiGroups: [work.open-cluster-management.io]
    resources: [manifestworks/status]
    verbs: [patch]

  # Storing the changes that sets roll out.
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [get, list, create, delete]

  # Replica sets. Their changes are stored in Secrets, by the rule for GitOpsClusters below.
  - apiGroups: [work.open-cluster-management.io]
    resources: [manifestworkreplicasets]
    verbs: [get, list, watch, patch]
  - apiGroups: [work.open-cluster-management.io]
    resources: [manifestworkreplicasets/status]
    verbs: [patch]
  # A template may name an executor, if its author may.
  - apiGroups: [work.open-cluster-management.io]
    resources: [manifestworks]
    verbs: [execute-as]

  # Finding Argo CD, and the controllers to stand aside for.
  - apiGroups: [apps]
    resources: [deployments, statefulsets]
    verbs: [list, watch]

  # Heartbeats and taints.
  - apiGroups: [cluster.open-cluster-management.io]
    resources: [managedclusters]
    verbs: [get, list, watch, patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [managed-cluster-lease]
    verbs: [get, list, watch, patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]

  # Placement.
  - apiGroups: [cluster.open-cluster-management.io]
    resources: [placements]
    verbs: [get, list, watch]
  - apiGroups: [cluster.open-cluster-management.io]
    resources: [placementdecisions]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [cluster.open-cluster-management.io]
    resources: [managedclustersets]
    verbs: [list, watch, create]
  - apiGroups: [cluster.open-cluster-management.io]
    resources: [managedclustersetbindings]
    verbs: [list, watch]
  - apiGroups: [cluster.open-cluster-management.io]
    resources:
      - managedclusters/status
      - managedclustersets/status
      - managedclustersetbindings/status
      - placements/status
      - placementdecisions/status
    verbs: [patch]

  # GitOpsClusters. Generators also read these Secrets and ConfigMaps.
  - apiGroups: [apps.open-cluster-management.io]
    resources: [gitopsclusters]
    verbs: [list, watch]
  - apiGroups: [apps.open-cluster-management.io]
    resources: [gitopsclusters/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create]
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [list]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    verbs: [get, create]
  # The add-on installs nothing under a policy from before it.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies]
    resourceNames: [towline-gitops-clusters]
    verbs: [get]
  # Held only so that it may be granted to the agents that mirror, in autonomous mode.
  - apiGroups: [argoproj.io]
    resources: [applications]
    verbs: [update]
  # Held only so that it may be granted to Argo CD.
  - apiGroups: [apps.open-cluster-management.io]
    resources: [placementrules]
    verbs: [list]

  # Answering the commands that ask by a Lease.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch, patch, delete]

  # Checking the tokens of the dashboard's readers, and the rights of those who ask.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
