# The checks of OCM's ManifestWork webhook, except its limit on size, which CEL cannot measure.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: towline-manifestworks
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [work.open-cluster-management.io]
        apiVersions: ["*"]
        resources: [manifestworks]
        operations: [CREATE, UPDATE]
  matchConditions:
    # A work that was stored before this policy must still be able to lose its finalizers.
    - name: spec-changes
      expression: oldObject == null || object.?spec != oldObject.?spec
  variables:
    - name: manifests
      expression: object.?spec.?workload.?manifests.orValue([])
    - name: identities
      expression: |-
        variables.manifests.map(m, [
          m.?apiVersion.orValue(''), m.?kind.orValue(''),
          m.?metadata.?namespace.orValue(''), m.?metadata.?name.orValue('')
        ].join('/'))
    - name: executor
      expression: |-
        object.?spec.?executor.?subject.?serviceAccount
        .optMap(account, account.namespace + ':' + account.name).orValue('')
  validations:
    - expression: size(variables.manifests) > 0
      message: manifests should not be empty
    - expression: variables.manifests.all(m, m.?metadata.?name.orValue('') != '')
      message: name must be set in manifest
    - expression: variables.manifests.all(m, m.?metadata.?generateName.orValue('') == '')
      message: generateName must not be set in manifest
    # The search is quadratic, and would exceed the API server's budget for a longer list.
    - expression: |-
        size(variables.identities) > 200 || variables.identities.all(id,
          variables.identities.indexOf(id) == variables.identities.lastIndexOf(id))
      messageExpression: |-
        'duplicate manifest for resource ' + variables.identities.filter(id,
          variables.identities.indexOf(id) != variables.identities.lastIndexOf(id))[0]
    - expression: |-
        variables.executor == ''
        || (oldObject != null && object.spec.?executor == oldObject.?spec.?executor)
        || authorizer.group('work.open-cluster-management.io').resource('manifestworks')
          .namespace(request.namespace).name('system:serviceaccount:' + variables.executor)
          .check('execute-as').allowed()
      messageExpression: |-
        'user ' + request.userInfo.username + ' cannot manipulate the Manifestwork with executor '
        + variables.executor.replace(':', '/') + ' in namespace ' + request.namespace
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: towline-manifestworks
spec:
  policyName: towline-manifestworks
  validationActions: [Deny]
---
# An agent applies whatever a replica set holds, so its author must be allowed to write works.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: towline-replica-sets
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [work.open-cluster-management.io]
        apiVersions: ["*"]
        resources: [manifestworkreplicasets]
        operations: [CREATE, UPDATE]
  matchConditions:
    # The works get the set's labels, and the hub's record names the template of a rollback.
    - name: works-change
      expression: |-
        oldObject == null || object.?spec != oldObject.?spec
        || object.metadata.?labels != oldObject.metadata.?labels
        || object.metadata.?annotations[?'towline.dev/rollout']
          != oldObject.metadata.?annotations[?'towline.dev/rollout']
  variables:
    - name: works
      expression: authorizer.group('work.open-cluster-management.io').resource('manifestworks')
    - name: executor
      expression: |-
        object.?spec.?manifestWorkTemplate.?executor.?subject.?serviceAccount
        .optMap(account, account.namespace + ':' + account.name).orValue('')
  validations:
    - expression: variables.works.check('create').allowed()
      messageExpression: |-
        'user ' + request.userInfo.username + ' needs create on manifestworks, cluster-wide, '
        + 'because a ManifestWorkReplicaSet has the powers of the agents that apply it'
      reason: Forbidden
    - expression: |-
        variables.executor == ''
        || variables.works.name('system:serviceaccount:' + variables.executor)
          .check('execute-as').allowed()
      messageExpression: |-
        'user ' + request.userInfo.username + ' needs execute-as on manifestworks, cluster-wide, '
        + 'for system:serviceaccount:' + variables.executor
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: towline-replica-sets
spec:
  policyName: towline-replica-sets
  validationActions: [Deny]
---
# An agent needs `patch` for its finalizer, and RBAC cannot narrow that to one field.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: towline-agents
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [work.open-cluster-management.io]
        apiVersions: ["*"]
        resources: [manifestworks]
        operations: [UPDATE]
  matchConditions:
    - name: by-an-agent
      expression: |-
        request.userInfo.username == 'system:serviceaccount:' + request.namespace + ':towline-agent'
  validations:
    - expression: |-
        object.?spec == oldObject.?spec
        && object.metadata.?labels == oldObject.metadata.?labels
        && object.metadata.?annotations == oldObject.metadata.?annotations
        && object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
      message: an agent may change only the finalizers and the status of a work
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: towline-agents
spec:
  policyName: towline-agents
  validationActions: [Deny]
---
# An agent that may write mirrors must write nothing that an Argo CD or a set would act on.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: towline-mirrors
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [argoproj.io]
        apiVersions: ["*"]
        resources: [applications]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions:
    # The group is that of an agent which OCM has registered.
    - name: by-an-agent
      expression: |-
        request.userInfo.username == 'system:serviceaccount:' + request.namespace + ':towline-agent'
        || ('system:open-cluster-management:' + request.namespace) in request.userInfo.?groups.orValue([])
  validations:
    - expression: |-
        oldObject == null
        || oldObject.metadata.?labels[?'towline.dev/mirror'].orValue('') == 'true'
        || oldObject.metadata.?annotations[?'towline.dev/mirror-of'].hasValue()
      message: an agent may change or delete only mirrors
      reason: Forbidden
    - expression: |-
        object == null || (
          object.metadata.?labels[?'towline.dev/mirror'].orValue('') == 'true'
          && object.metadata.?annotations[?'argocd.argoproj.io/skip-reconcile'].orValue('') == 'true'
          && object.?spec.?destination.?server.orValue('') == 'https://mirror.invalid'
          && !has(object.spec.destination.name)
          && !has(object.spec.syncPolicy)
          && !has(object.spec.sourceHydrator)
          && !has(object.operation)
          && !has(object.metadata.finalizers)
          && !has(object.metadata.ownerReferences))
      message: an agent may write only mirrors, which are marked as such and cannot be synced
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: towline-mirrors
spec:
  policyName: towline-mirrors
  validationActions: [Deny]
---
# A binding lets a namespace deliver to a set's clusters, so it takes the set's `bind` right.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: towline-set-bindings
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [cluster.open-cluster-management.io]
        apiVersions: ["*"]
        resources: [managedclustersetbindings]
        operations: [CREATE, UPDATE]
  matchConditions:
    - name: spec-changes
      expression: oldObject == null || object.?spec != oldObject.?spec
  validations:
    - expression: object.?spec.?clusterSet.orValue('') == object.metadata.name
      message: a binding must have the name of the set in its spec.clusterSet
    - expression: |-
        authorizer.group('cluster.open-cluster-management.io').resource('managedclustersets')
        .subresource('bind').name(object.metadata.name).check('create').allowed()
      messageExpression: |-
        'user ' + request.userInfo.username + ' needs create on managedclustersets/bind for '
        + object.metadata.name
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: towline-set-bindings
spec:
  policyName: towline-set-bindings
  validationActions: [Deny]
---
# The hub writes Secrets where a GitOpsCluster says, so its author must be allowed to as well.
# For autonomous mode it also labels ManagedClusters, and gives their agents a role. A source for
# Argo CD is applied with the powers of every placed agent, just as a work is.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: towline-gitops-clusters
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [apps.open-cluster-management.io]
        apiVersions: ["*"]
        resources: [gitopsclusters]
        operations: [CREATE, UPDATE]
  matchConditions:
    - name: spec-or-source-changes
      expression: |-
        oldObject == null || object.?spec != oldObject.?spec
        || object.metadata.?annotations[?'towline.dev/argo-cd-source']
          != oldObject.metadata.?annotations[?'towline.dev/argo-cd-source']
  variables:
    - name: target
      expression: object.?spec.?argoServer.?argoNamespace.orValue(request.namespace)
  validations:
    - expression: |-
        !object.metadata.?annotations[?'towline.dev/argo-cd-source'].hasValue()
        || authorizer.group('work.open-cluster-management.io').resource('manifestworks')
          .check('create').allowed()
      messageExpression: |-
        'for a GitOpsCluster that names a source of Argo CD, user ' + request.userInfo.username
        + ' needs create on manifestworks, cluster-wide'
      reason: Forbidden
    - expression: |-
        variables.target == request.namespace
        || authorizer.group('').resource('secrets').namespace(variables.target)
          .check('create').allowed()
      messageExpression: |-
        'user ' + request.userInfo.username + ' needs create on secrets in ' + variables.target
      reason: Forbidden
    - expression: |-
        object.?spec.?gitopsAddon.?argoCDAgent.?enabled.orValue(false) != true
        || object.spec.gitopsAddon.argoCDAgent.?mode.orValue('') != 'autonomous'
        || authorizer.group('cluster.open-cluster-management.io').resource('managedclusters')
          .check('patch').allowed()
        && authorizer.group('rbac.authorization.k8s.io').resource('rolebindings')
          .check('create').allowed()
      messageExpression: |-
        'for autonomous mode, user ' + request.userInfo.username
        + ' needs patch on managedclusters and create on rolebindings, both cluster-wide'
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: towline-gitops-clusters
spec:
  policyName: towline-gitops-clusters
  validationActions: [Deny]
---
# The hub answers a command with the rights of the user whom its Lease names, so that must be true.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: towline-questions
spec:
  matchConstraints:
    objectSelector:
      matchExpressions:
        - {key: towline.dev/question, operator: Exists}
    resourceRules:
      - apiGroups: [coordination.k8s.io]
        apiVersions: ["*"]
        resources: [leases]
        operations: [CREATE, UPDATE]
  matchConditions:
    # The hub writes the answer, and changes nothing else.
    - name: question-changes
      expression: |-
        oldObject == null || object.metadata.?labels != oldObject.metadata.?labels
        || ['question', 'answer-key', 'asker', 'asker-groups'].exists(name,
          object.metadata.?annotations[?('towline.dev/' + name)]
          != oldObject.metadata.?annotations[?('towline.dev/' + name)])
  validations:
    - expression: |-
        object.metadata.?annotations[?'towline.dev/asker'].orValue('') == request.userInfo.username
        && object.metadata.?annotations[?'towline.dev/asker-groups'].orValue('').split('\n')
          .all(group, group == '' || group in request.userInfo.?groups.orValue([]))
      message: a question must name its own asker, and only groups that the asker is in
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: towline-questions
spec:
  policyName: towline-questions
  validationActions: [Deny]
