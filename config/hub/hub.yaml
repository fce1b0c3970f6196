# A StatefulSet, because each replica keeps its history in a SQLite file of its own.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: towline-hub
  namespace: towline
spec:
  replicas: 2
  podManagementPolicy: Parallel
  serviceName: towline-hub
  selector:
    matchLabels:
      app.kubernetes.io/name: towline-hub
  template:
    metadata:
      labels:
        app.kubernetes.io/name: towline-hub
    spec:
      serviceAccountName: towline-hub
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: towline-hub
      containers:
        - name: hub
          image: towline:0.1.0
          args:
            - towline
            - hub
            - --state-dir=/var/lib/towline
            # The standby takes over 15 s after the leader falls silent.
            - --leader-election-lease-duration=15s
            - --leader-election-renew-deadline=10s
            - --leader-election-retry-period=2s
          # Each webhook is off unless this Secret has its key.
          env:
            - name: TOWLINE_PUSH_SECRET
              valueFrom:
                secretKeyRef: {name: towline-webhooks, key: push-secret, optional: true}
            - name: TOWLINE_NOTIFY_URL
              valueFrom:
                secretKeyRef: {name: towline-webhooks, key: notify-url, optional: true}
            - name: TOWLINE_NOTIFY_FORMAT
              valueFrom:
                secretKeyRef: {name: towline-webhooks, key: notify-format, optional: true}
          ports:
            - name: http
              containerPort: 8080
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: state, mountPath: /var/lib/towline}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 2Gi
---
apiVersion: v1
kind: Service
metadata:
  name: towline-hub
  namespace: towline
spec:
  selector:
    app.kubernetes.io/name: towline-hub
  ports:
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: towline-hub
  namespace: towline
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: towline-hub
