# The port for clusters that cannot reach the API server. `towline install hub --grpc` adds it.
apiVersion: v1
kind: Service
metadata:
  name: towline-grpc
  namespace: towline
spec:
  type: LoadBalancer
  selector:
    app.kubernetes.io/name: towline-hub
  ports:
    - {name: grpc, port: 8090, targetPort: grpc}
