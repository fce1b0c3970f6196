apiVersion: apps/v1
kind: Deployment
metadata:
  name: towline-agent
  namespace: towline-agent
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: towline-agent
  template:
    metadata:
      labels:
        app.kubernetes.io/name: towline-agent
    spec:
      serviceAccountName: towline-agent
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: agent
          image: towline:0.1.0
          args:
            - towline
            - agent
            - --spoke-cluster-name=$(CLUSTER_NAME)
            - --workload-source-config=/spoke/hub-kubeconfig/kubeconfig
            - --hub-kubeconfig-secret=hub-kubeconfig
            - --state-dir=/var/lib/towline
            # It stands aside where Argo CD runs. docs/health.md says how to mount health scripts.
            - --sync-applications
          env:
            - name: CLUSTER_NAME
              valueFrom:
                secretKeyRef: {name: hub-kubeconfig, key: cluster-name}
          ports:
            - name: probes
              containerPort: 8443
          livenessProbe:
            httpGet: {path: /healthz, port: probes, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: probes, scheme: HTTPS}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 20m, memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: hub-kubeconfig, mountPath: /spoke/hub-kubeconfig, readOnly: true}
            - {name: state, mountPath: /var/lib/towline}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: hub-kubeconfig
          secret:
            secretName: hub-kubeconfig
        # A spoke may have no storage class. A new pod reads its works from the hub again.
        - name: state
          emptyDir: {}
        - name: tmp
          emptyDir: {}
