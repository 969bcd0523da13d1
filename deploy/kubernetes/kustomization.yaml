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
      - LEASED_LOG_FORMAT=json
