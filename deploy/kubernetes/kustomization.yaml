# docs/deployment.md shows how to create the three secrets that this needs.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - statefulset.yaml
  - service.yaml
  - disruption-budget.yaml
images:
  # No image is published: build the Dockerfile, push it, and name it here.
  - name: leased
    newName: registry.example.com/leased
    newTag: dev
configMapGenerator:
  - name: leased
    literals:
      - LEASED_ALLOW_WRITE=settlement/*=bank.payments
      # One for each replica, as programs resolve it and as the certificate names it.
      - LEASED_GATEWAY_ADVERTISE=leased-0.leased:7422,leased-1.leased:7422,leased-2.leased:7422
      - LEASED_LOG_FORMAT=json
