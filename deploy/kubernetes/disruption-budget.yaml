apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: leased
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: leased
