# Clients list every instance (leased-0.leased:7420, leased-1.leased:7420, ...) and
# choose among them, which is quicker after a failure than any load balancer.
apiVersion: v1
kind: Service
metadata:
  name: leased
spec:
  clusterIP: None
  # When MongoDB fails over, all instances turn unready at once. Their names must go
  # on resolving, or clients would find them again only after DNS caches expire.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: leased
  ports:
    - {name: grpc, port: 7420, targetPort: grpc}
    - {name: https, port: 7421, targetPort: https}
    - {name: gateway, port: 7422, targetPort: gateway}
