# What the cases are drawn from. `one of` picks an alternative, and `absent` leaves a field or an
# item out. An edit by hand `sets` a field that the manifest has, `adds` one that no manifest has,
# or `removes` one.

- manifest:
    apiVersion: apps/v1
    kind: Deployment
    metadata: &metadata
      creationTimestamp: {one of: [absent, null]}
      labels: {app: web, tier: {one of: [absent, null, front, ""]}}
      annotations: {note: {one of: [absent, null, a, b]}}
    spec:
      replicas: 0
      minReadySeconds: {one of: [absent, null, 0, 5]}
      selector: &selector {matchLabels: {app: web}}
      strategy:
        one of:
          - absent
          - {}
          - {type: Recreate}
          - {type: Recreate, rollingUpdate: null}
          - {type: RollingUpdate}
          - {rollingUpdate: {maxSurge: {one of: [1, 50%, null]}}}
      template:
        metadata: &pod-metadata
          creationTimestamp: {one of: [absent, null]}
          labels: {app: web}
          annotations: {one of: [absent, null, {}, {sum: {one of: [a, b]}}]}
        spec:
          nodeSelector: {one of: [absent, null, {}, {disk: ssd}, {disk: null, zone: a}]}
          tolerations: {one of: [absent, null, [], [{key: a, operator: Exists, value: null}]]}
          volumes:
            - name: data
              emptyDir: {one of: [{}, {medium: Memory}, {sizeLimit: null}]}
            - one of:
                - absent
                - {name: files, configMap: {name: a}}
                - {name: files, secret: {secretName: a}, configMap: null}
          containers:
            - one of: [absent, {name: proxy, image: "proxy:1"}]
            - name: main
              image: {one of: ["web:1", "web:2"]}
              args: {one of: [absent, null, [], [a], [a, a, b]]}
              securityContext: {one of: [absent, null, {}, {runAsUser: {one of: [0, 1, null]}}]}
              resources:
                requests: {one of: [absent, null, {cpu: 100m}, {cpu: 0.2, memory: 1024Mi}]}
                limits: {one of: [absent, {}, {cpu: null}, {cpu: 1}, {cpu: null, memory: 2Gi}]}
              readinessProbe:
                one of:
                  - absent
                  - {httpGet: {port: 80}}
                  - {tcpSocket: {port: 80}, httpGet: null}
                  - {exec: {command: [ready]}, periodSeconds: 5}
              env:
                - one of:
                    - {name: A, value: {one of: [a, b, "", null]}}
                    - {name: A, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
                - one of: [absent, {name: B, value: $(A)}]
                - one of: [absent, absent, absent, {name: A, value: last}]
  edits:
    - sets: {/spec/minReadySeconds: 9}
    - sets: {/spec/strategy/type: Recreate}
    - sets: {/spec/template/spec/containers/0/image: "web:9"}
    - sets: {/spec/template/spec/containers/0/args: [edited]}
    - sets: {/spec/template/spec/containers/0/resources/limits/cpu: "4"}
    - sets: {/spec/template/spec/volumes/1: {name: files, hostPath: {path: /tmp}}}
    - removes: /spec/template/spec/containers/0/resources/requests
    - removes: /spec/template/spec/containers/0/env/0
    - adds: {/spec/revisionHistoryLimit: 3}
    - adds: {/metadata/labels/added: x}
    - adds: {/spec/template/spec/containers/-: {name: added, image: "added:1"}}

- manifest:
    apiVersion: apps/v1
    kind: StatefulSet
    metadata: *metadata
    spec:
      replicas: 0
      serviceName: web
      selector: *selector
      updateStrategy:
        one of:
          - absent
          - {type: RollingUpdate}
          - {type: OnDelete, rollingUpdate: null}
          - {rollingUpdate: {partition: {one of: [0, 2]}}}
      volumeClaimTemplates:
        - metadata: {name: data, creationTimestamp: null}
          spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1024Mi}}}
      template:
        metadata: *pod-metadata
        spec:
          affinity: {one of: [absent, null, {}, {nodeAffinity: null}, {podAffinity: {}}]}
          volumes: [{one of: [{name: files}, {name: files, secret: {secretName: a}}]}]
          imagePullSecrets: {one of: [absent, null, [], [{name: a}], [{name: a}, {name: b}, {name: a}]]}
          hostAliases:
            one of:
              - absent
              - [{ip: 10.0.0.1, hostnames: [a]}]
              - [{ip: 10.0.0.1, hostnames: [a]}, {ip: 10.0.0.1, hostnames: [b]}]
          containers:
            - name: main
              image: {one of: ["db:1", "db:2"]}
              imagePullPolicy: {one of: [absent, null, "", Always]}
              volumeMounts:
                - {name: data, mountPath: {one of: [/a, /b]}, readOnly: {one of: [absent, false, true]}}
              ports:
                - {name: web, containerPort: {one of: [80, 81]}, protocol: {one of: [absent, null, "", TCP]}}
                - one of: [absent, absent, {name: metrics, containerPort: {one of: [80, 90]}}]
  edits:
    - sets: {/spec/template/spec/containers/0/image: "db:9"}
    - sets: {/spec/template/spec/containers/0/ports/0/name: edited}
    - sets: {/spec/updateStrategy/rollingUpdate/partition: 7}
    - removes: /spec/template/spec/hostAliases
    - adds: {/spec/template/spec/terminationGracePeriodSeconds: 3}

- manifest:
    apiVersion: v1
    kind: Service
    metadata: *metadata
    spec:
      type: {one of: [absent, null, ClusterIP, NodePort]}
      clusterIP: {one of: [absent, ""]}
      sessionAffinity: {one of: [absent, None, ClientIP]}
      selector: {app: web, track: {one of: [absent, null, stable]}}
      ports:
        - name: http
          port: {one of: [80, 8080]}
          targetPort: {one of: [absent, null, http, 8000]}
          protocol: {one of: [absent, null, "", TCP]}
        - one of: [absent, {name: {one of: [admin, metrics]}, port: {one of: [90, 91]}}]
  edits:
    - sets: {/spec/ports/0/targetPort: 9999}
    - sets: {/spec/selector/app: edited}
    - sets: {/spec/type: NodePort}
    - removes: /spec/ports/1
    - adds: {/spec/ports/-: {name: added, port: 99}}

- manifest:
    apiVersion: v1
    kind: ConfigMap
    metadata: *metadata
    data: {kept: x, a: {one of: [absent, null, "", "1"]}, b: {one of: [absent, "2", "3"]}}
    binaryData: {one of: [absent, null, {}, {c: AA==}]}
  edits:
    - sets: {/data/a: edited}
    - removes: /data/kept
    - adds: {/data/added: x}

- manifest:
    apiVersion: v1
    kind: Secret
    metadata: *metadata
    type: {one of: [absent, null, Opaque]}
    data: {kept: eA==, a: {one of: [absent, null, "", YQ==]}}
    stringData: {b: {one of: ["", one, two]}, never: {one of: [absent, null]}}
  edits:
    - sets: {/data/a: ZWRpdGVk}
    - removes: /data/b
    - adds: {/data/added: eA==}

- manifest:
    apiVersion: batch/v1
    kind: Job
    metadata: *metadata
    spec:
      suspend: true
      parallelism: {one of: [absent, null, 2]}
      completions: 3
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: main
              image: "job:1"
              resources: {requests: {cpu: 0.1}, limits: {cpu: null}}
              env: [{name: A, value: a}, {name: B, value: ""}, {name: A, value: last}]
  edits:
    - sets: {/spec/parallelism: 3}
    - adds: {/metadata/labels/added: x}

- manifest:
    apiVersion: policy/v1
    kind: PodDisruptionBudget
    metadata: *metadata
    spec:
      one of:
        - {selector: *selector, minAvailable: {one of: [0, 1, 50%]}}
        - {selector: *selector, maxUnavailable: 1, minAvailable: {one of: [absent, null]}}
        - {selector: {}, maxUnavailable: 2}
  edits:
    - sets: {/spec/maxUnavailable: 5}
    - removes: /spec/selector

- manifest:
    apiVersion: differential.example.com/v1
    kind: Widget
    metadata: *metadata
    spec:
      size: {one of: [absent, null, 0, 2]}
      mode: {one of: [absent, null, slow]}
      tls: {one of: [absent, null, {}, {issuer: {one of: [a, b, null]}}]}
      routes: {one of: [absent, null, [], [{name: a, weight: {one of: [absent, 1, 2]}}], [{name: b}, {name: a}]]}
      free:
        kept: true
        flag: {one of: [absent, null, false, true]}
        nested: {one of: [absent, {}, {a: {one of: [null, 0, {b: 1}]}}]}
        list: {one of: [absent, [], [1, 1], [{a: 1}]]}
  edits:
    - sets: {/spec/size: 9}
    - sets: {/spec/tls/issuer: edited}
    - sets: {/spec/free/list: [edited]}
    - removes: /spec/free/flag
    - removes: /spec/tls
    - adds: {/spec/free/added: x}
