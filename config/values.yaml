# As built from the Dockerfile and pushed by you.
image: towline:0.1.0
imagePullSecrets: []
replicas: 2
# Whether repository Secrets that name a project are sent to the clusters that need them.
deliverCredentials: false
# The port for clusters that cannot reach the API server.
grpc:
  enabled: false
  # A TLS Secret of yours, with a certificate for the name that agents will use.
  tlsSecret: towline-grpc
  serviceType: LoadBalancer
# Keeps the works of those clusters, and the history, in PostgreSQL. It opens that port too.
postgres:
  enabled: false
  # A Secret of yours, with the keys url and password.
  secret: towline-work-store
# Further flags of `towline hub`.
extraArgs: []
# A Secret of yours, which need not exist. Its keys push-secret, notify-url and notify-format turn
# the webhooks on.
webhookSecret: towline-webhooks
resources:
  requests: {cpu: 50m, memory: 128Mi}
nodeSelector: {}
tolerations: []
storage:
  # Without it, a restart loses the history, and nothing else.
  persistent: true
  size: 2Gi
  # Empty for the cluster's default.
  className: ""
  # A group to give the volume to, such as 65532, where only root may write to a new one. Leave it
  # unset on OpenShift, which assigns one.
  fsGroup: null
# The ValidatingAdmissionPolicies. Turn them off only where OCM's webhooks run.
admissionPolicies: true
