apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
        - name: web
          image: registry.example.com/web
          # A rollout can tell a bad version only if its pods fail to become Ready.
          readinessProbe:
            httpGet: {path: /, port: 8080}
