apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: manifestworkreplicasets.work.open-cluster-management.io
spec:
  group: work.open-cluster-management.io
  names:
    kind: ManifestWorkReplicaSet
    plural: manifestworkreplicasets
    shortNames:
    - mwrs
    singular: manifestworkreplicaset
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.summary.total
      name: Updated
      type: integer
    - jsonPath: .status.conditions[?(@.type=="ManifestworkApplied")].reason
      name: Applied
      type: string
    - jsonPath: .status.conditions[?(@.type=="PlacementRolledOut")].reason
      name: Rollout
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A ManifestWork for each cluster that some Placements choose.
        properties:
          spec:
            description: What the clusters should hold, and which they are.
            properties:
              cascadeDeletionPolicy:
                default: Background
                description: Whether a deleted set stays until its works have gone.
                enum:
                - Background
                - Foreground
                type: string
              manifestWorkTemplate:
                default: {}
                description: The spec of each work.
                properties:
                  deleteOption:
                    description: What happens to the objects when they leave the work, or the work is deleted.
                    nullable: true
                    properties:
                      propagationPolicy:
                        default: Foreground
                        description: Whether objects are deleted, kept, or kept by name.
                        enum:
                        - Foreground
                        - Orphan
                        - SelectivelyOrphan
                        type: string
                      selectivelyOrphans:
                        description: The objects to keep under `SelectivelyOrphan`.
                        nullable: true
                        properties:
                          orphaningRules:
                            description: Exact names; `*` means nothing here.
                            items:
                              description: Names an object on the spoke, whatever its API version.
                              properties:
                                group:
                                  description: The API group; empty for the core group.
                                  type: string
                                name:
                                  description: The object's name.
                                  type: string
                                namespace:
                                  description: Empty for a cluster-scoped object.
                                  type: string
                                resource:
                                  description: The plural resource name.
                                  type: string
                              required:
                              - name
                              - resource
                              type: object
                            type: array
                        type: object
                      ttlSecondsAfterFinished:
                        description: How long after completing the work may be deleted. The agent does not read it.
                        format: int64
                        nullable: true
                        type: integer
                    type: object
                  executor:
                    description: The identity whose permissions limit what may be applied.
                    nullable: true
                    properties:
                      subject:
                        description: Who that is.
                        nullable: true
                        properties:
                          serviceAccount:
                            description: The service account, for that type.
                            nullable: true
                            properties:
                              name:
                                description: Its name.
                                maxLength: 253
                                minLength: 1
                                type: string
                              namespace:
                                description: Its namespace.
                                maxLength: 253
                                minLength: 1
                                type: string
                            required:
                            - name
                            - namespace
                            type: object
                          type:
                            description: The kind of identity.
                            enum:
                            - ServiceAccount
                            type: string
                        required:
                        - type
                        type: object
                    type: object
                  manifestConfigs:
                    description: How single objects are updated and reported on.
                    items:
                      description: How the objects that an identifier selects are updated and reported on.
                      properties:
                        conditionRules:
                          description: The conditions to derive from the object.
                          items:
                            description: Derives a condition from an object.
                            properties:
                              celExpressions:
                                description: CEL over `object`; the condition is True if all are.
                                items:
                                  type: string
                                type: array
                              condition:
                                description: The condition's type.
                                type: string
                              message:
                                description: The condition's message.
                                type: string
                              messageExpression:
                                description: CEL over `object` and `result` that gives the message; it outranks `message`.
                                type: string
                              type:
                                description: How it is evaluated.
                                enum:
                                - WellKnownConditions
                                - CEL
                                type: string
                            required:
                            - condition
                            - type
                            type: object
                          type: array
                          x-kubernetes-list-map-keys:
                          - condition
                          x-kubernetes-list-type: map
                        feedbackRules:
                          description: The values to report to the hub.
                          items:
                            description: Selects values of an object to report.
                            properties:
                              jsonPaths:
                                description: The paths, for `JSONPaths`.
                                items:
                                  description: One value to report.
                                  properties:
                                    name:
                                      description: The name under which it is reported.
                                      type: string
                                    path:
                                      description: A path in kubectl's JSONPath, without braces.
                                      type: string
                                    version:
                                      description: The API version that the path was written for; empty for any.
                                      type: string
                                  required:
                                  - name
                                  - path
                                  type: object
                                type: array
                                x-kubernetes-list-map-keys:
                                - name
                                x-kubernetes-list-type: map
                              type:
                                description: Where the paths come from.
                                enum:
                                - WellKnownStatus
                                - JSONPaths
                                type: string
                            required:
                            - type
                            type: object
                          type: array
                        feedbackScrapeType:
                          default: Poll
                          description: How OCM's agent reads feedback. towline's agent always watches.
                          enum:
                          - Poll
                          - Watch
                          type: string
                        resourceIdentifier:
                          description: The objects. In namespace and name, `*` matches any run of characters.
                          properties:
                            group:
                              description: The API group; empty for the core group.
                              type: string
                            name:
                              description: The object's name.
                              type: string
                            namespace:
                              description: Empty for a cluster-scoped object.
                              type: string
                            resource:
                              description: The plural resource name.
                              type: string
                          required:
                          - name
                          - resource
                          type: object
                        updateStrategy:
                          description: How the object is written.
                          nullable: true
                          properties:
                            serverSideApply:
                              description: Options for `ServerSideApply`.
                              nullable: true
                              properties:
                                fieldManager:
                                  default: work-agent
                                  description: The field manager; it must start with `work-agent`.
                                  pattern: ^work-agent
                                  type: string
                                force:
                                  description: Whether fields are taken from other managers.
                                  type: boolean
                                ignoreFields:
                                  description: Fields that the spoke may change.
                                  items:
                                    description: Fields that the spoke may change, in any of three syntaxes.
                                    properties:
                                      condition:
                                        default: OnSpokePresent
                                        description: When the hub's value is still written.
                                        enum:
                                        - OnSpokePresent
                                        - OnSpokeChange
                                        type: string
                                      jqPathExpressions:
                                        description: jq path expressions.
                                        items:
                                          type: string
                                        type: array
                                      jsonPaths:
                                        description: Paths in kubectl's JSONPath.
                                        items:
                                          type: string
                                        type: array
                                      jsonPointers:
                                        description: RFC 6901 pointers.
                                        items:
                                          type: string
                                        type: array
                                    type: object
                                  type: array
                                  x-kubernetes-list-map-keys:
                                  - condition
                                  x-kubernetes-list-type: map
                              type: object
                            type:
                              default: Update
                              description: The strategy.
                              enum:
                              - Update
                              - CreateOnly
                              - ServerSideApply
                              - ReadOnly
                              type: string
                          type: object
                      required:
                      - resourceIdentifier
                      type: object
                    type: array
                  workload:
                    description: The objects.
                    properties:
                      manifests:
                        description: Whole Kubernetes objects.
                        items:
                          type: object
                          x-kubernetes-embedded-resource: true
                          x-kubernetes-preserve-unknown-fields: true
                        type: array
                    type: object
                type: object
              placementRefs:
                description: The Placements, in the set's namespace, in the order in which they get a change.
                items:
                  description: A Placement, and how a change reaches its clusters.
                  properties:
                    name:
                      description: The Placement's name.
                      minLength: 1
                      type: string
                    rolloutStrategy:
                      default:
                        type: All
                      description: By default, all get a change at once.
                      properties:
                        all:
                          description: The settings of `All`.
                          nullable: true
                          properties:
                            maxFailures:
                              description: The failures that are tolerated, as a number or a percentage.
                              nullable: true
                              x-kubernetes-int-or-string: true
                            minSuccessTime:
                              description: >-
                                How long a cluster must stay Ready before the next gets the change, such as
                                `10m`.
                              nullable: true
                              type: string
                            progressDeadline:
                              description: How long it may take to become Ready, or `None`.
                              nullable: true
                              type: string
                          type: object
                        progressive:
                          description: The settings of `Progressive`.
                          nullable: true
                          properties:
                            mandatoryDecisionGroups:
                              description: The groups that go first, and tolerate no failure.
                              items:
                                description: Names decision groups.
                                properties:
                                  groupIndex:
                                    default: 0
                                    description: The group of this number, if no name is given.
                                    format: uint32
                                    minimum: 0.0
                                    type: integer
                                  groupName:
                                    default: ""
                                    description: Every group of this name.
                                    type: string
                                type: object
                              type: array
                            maxConcurrency:
                              description: How many clusters, as a number or a percentage. Without it, all go at once.
                              nullable: true
                              x-kubernetes-int-or-string: true
                            maxFailures:
                              description: The failures that are tolerated, as a number or a percentage.
                              nullable: true
                              x-kubernetes-int-or-string: true
                            minSuccessTime:
                              description: >-
                                How long a cluster must stay Ready before the next gets the change, such as
                                `10m`.
                              nullable: true
                              type: string
                            progressDeadline:
                              description: How long it may take to become Ready, or `None`.
                              nullable: true
                              type: string
                          type: object
                        progressivePerGroup:
                          description: The settings of `ProgressivePerGroup`.
                          nullable: true
                          properties:
                            mandatoryDecisionGroups:
                              description: The groups that go first, and tolerate no failure.
                              items:
                                description: Names decision groups.
                                properties:
                                  groupIndex:
                                    default: 0
                                    description: The group of this number, if no name is given.
                                    format: uint32
                                    minimum: 0.0
                                    type: integer
                                  groupName:
                                    default: ""
                                    description: Every group of this name.
                                    type: string
                                type: object
                              type: array
                            maxFailures:
                              description: The failures that are tolerated, as a number or a percentage.
                              nullable: true
                              x-kubernetes-int-or-string: true
                            minSuccessTime:
                              description: >-
                                How long a cluster must stay Ready before the next gets the change, such as
                                `10m`.
                              nullable: true
                              type: string
                            progressDeadline:
                              description: How long it may take to become Ready, or `None`.
                              nullable: true
                              type: string
                          type: object
                        type:
                          default: All
                          description: Which of the other fields counts.
                          enum:
                          - All
                          - Progressive
                          - ProgressivePerGroup
                          type: string
                      type: object
                  required:
                  - name
                  type: object
                minItems: 1
                type: array
            required:
            - placementRefs
            type: object
          status:
            description: How the works stand.
            nullable: true
            properties:
              conditions:
                default: []
                description: Whether the placements are found, the works applied and the rollout complete.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              placementSummary:
                default: []
                description: The same for each placement.
                items:
                  description: How the works of one placement stand.
                  properties:
                    availableDecisionGroups:
                      default: ""
                      description: Its number of groups and its progress, for people.
                      type: string
                    name:
                      default: ""
                      description: The Placement's name.
                      type: string
                    summary:
                      default:
                        applied: 0
                        available: 0
                        degraded: 0
                        progressing: 0
                        total: 0
                      description: Its works that have the newest template.
                      properties:
                        applied:
                          default: 0
                          description: Those that are `Applied`.
                          format: uint
                          minimum: 0.0
                          type: integer
                        available:
                          default: 0
                          description: Those that are `Available`.
                          format: uint
                          minimum: 0.0
                          type: integer
                        degraded:
                          default: 0
                          description: Those that are `Degraded`.
                          format: uint
                          minimum: 0.0
                          type: integer
                        progressing:
                          default: 0
                          description: Those that are `Progressing`.
                          format: uint
                          minimum: 0.0
                          type: integer
                        total:
                          default: 0
                          description: All of them.
                          format: uint
                          minimum: 0.0
                          type: integer
                      type: object
                  type: object
                type: array
              summary:
                default:
                  applied: 0
                  available: 0
                  degraded: 0
                  progressing: 0
                  total: 0
                description: All works that have the newest template.
                properties:
                  applied:
                    default: 0
                    description: Those that are `Applied`.
                    format: uint
                    minimum: 0.0
                    type: integer
                  available:
                    default: 0
                    description: Those that are `Available`.
                    format: uint
                    minimum: 0.0
                    type: integer
                  degraded:
                    default: 0
                    description: Those that are `Degraded`.
                    format: uint
                    minimum: 0.0
                    type: integer
                  progressing:
                    default: 0
                    description: Those that are `Progressing`.
                    format: uint
                    minimum: 0.0
                    type: integer
                  total:
                    default: 0
                    description: All of them.
                    format: uint
                    minimum: 0.0
                    type: integer
                type: object
            type: object
        required:
        - spec
        title: ManifestWorkReplicaSet
        type: object
    served: true
    storage: true
    subresources:
      status: {}
