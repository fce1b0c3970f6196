{{- $postgres := (.Values.postgres).enabled }}
{{- $grpc := or (.Values.grpc).enabled $postgres -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: towline-hub
  namespace: {{ .Release.Namespace | quote }}
spec:
  replicas: {{ .Values.replicas }}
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
        {{- with .Values.storage.fsGroup }}
        fsGroup: {{ int64 . }}
        {{- end }}
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: towline-hub
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" }}
      {{- with get $.Values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      containers:
        - name: hub
          image: {{ .Values.image | quote }}
          args:
            - towline
            - hub
            - --state-dir=/var/lib/towline
            # The standby takes over 15 s after the leader falls silent.
            - --leader-election-lease-duration=15s
            - --leader-election-renew-deadline=10s
            - --leader-election-retry-period=2s
            {{- if .Values.deliverCredentials }}
            - --deliver-credentials
            {{- end }}
            {{- if $grpc }}
            - --grpc-listen=:8090
            - --grpc-tls-cert-file=/etc/towline/grpc/tls.crt
            - --grpc-tls-key-file=/etc/towline/grpc/tls.key
            {{- end }}
            {{- if $postgres }}
            - --work-store-password-file=/etc/towline/work-store/password
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          # Each webhook is off unless this Secret has its key.
          env:
            - name: TOWLINE_PUSH_SECRET
              valueFrom:
                secretKeyRef: {name: {{ quote .Values.webhookSecret }}, key: push-secret, optional: true}
            - name: TOWLINE_NOTIFY_URL
              valueFrom:
                secretKeyRef: {name: {{ quote .Values.webhookSecret }}, key: notify-url, optional: true}
            - name: TOWLINE_NOTIFY_FORMAT
              valueFrom:
                secretKeyRef: {name: {{ quote .Values.webhookSecret }}, key: notify-format, optional: true}
            {{- if $postgres }}
            - name: TOWLINE_WORK_STORE
              valueFrom:
                secretKeyRef: {name: {{ quote .Values.postgres.secret }}, key: url}
            {{- end }}
          ports:
            - name: http
              containerPort: 8080
            {{- if $grpc }}
            - name: grpc
              containerPort: 8090
            {{- end }}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: state, mountPath: /var/lib/towline}
            - {name: tmp, mountPath: /tmp}
            {{- if $grpc }}
            - {name: grpc, mountPath: /etc/towline/grpc, readOnly: true}
            {{- end }}
            {{- if $postgres }}
            - {name: work-store, mountPath: /etc/towline/work-store, readOnly: true}
            {{- end }}
      volumes:
        - name: tmp
          emptyDir: {}
        {{- if $grpc }}
        - name: grpc
          secret:
            secretName: {{ .Values.grpc.tlsSecret | quote }}
        {{- end }}
        {{- if $postgres }}
        - name: work-store
          secret:
            secretName: {{ .Values.postgres.secret | quote }}
        {{- end }}
  {{- if not .Values.storage.persistent }}
        - name: state
          emptyDir: {}
  {{- else }}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.storage.size | quote }}
  {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: towline-hub
  namespace: {{ .Release.Namespace | quote }}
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
  namespace: {{ .Release.Namespace | quote }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: towline-hub
{{- if $grpc }}
---
apiVersion: v1
kind: Service
metadata:
  name: towline-grpc
  namespace: {{ .Release.Namespace | quote }}
spec:
  type: {{ .Values.grpc.serviceType | quote }}
  selector:
    app.kubernetes.io/name: towline-hub
  ports:
    - {name: grpc, port: 8090, targetPort: grpc}
{{- end }}
