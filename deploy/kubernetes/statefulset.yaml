# Instances keep no state. This is a StatefulSet only to give each a stable name.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: leased
spec:
  replicas: 3
  serviceName: leased
  # A pod that is down must not keep the others from being started.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: leased
  template:
    metadata:
      labels:
        app.kubernetes.io/name: leased
    spec:
      automountServiceAccountToken: false
      # The service is named leased, so its links would look like LEASED_* settings.
      enableServiceLinks: false
      # A drain takes at most 7 s.
      terminationGracePeriodSeconds: 20
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: leased
      containers:
        - name: leased
          image: leased
          args:
            - serve
            - --listen=:7420
            - --http-listen=:7421
            - --gateway-listen=:7422
            - --mongo-uri-file=/etc/leased/mongo/uri
            - --tls-cert=/etc/leased/tls/tls.crt
            - --tls-key=/etc/leased/tls/tls.key
            - --auth-file=/etc/leased/auth/auth.yaml
          envFrom:
            - configMapRef: {name: leased}
          ports:
            - {name: grpc, containerPort: 7420}
            - {name: https, containerPort: 7421}
            - {name: gateway, containerPort: 7422}
          startupProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 45
          # Liveness ignores MongoDB: a restart would not bring it back.
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 10
            timeoutSeconds: 5
          # A new pod has a new address, and gRPC looks a name up at most every 30 s. The
          # delay lets clients find one replacement before a rollout or an eviction takes
          # the next instance. The pod serves meanwhile: its name resolves while it is unready.
          # minReadySeconds would not do: before Kubernetes 1.34, Parallel ignores it.
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            initialDelaySeconds: 60
            periodSeconds: 2
            timeoutSeconds: 2
          # No CPU limit: throttling delays renewals.
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          # Whole directories, because Kubernetes never updates a subPath mount.
          volumeMounts:
            - {name: mongo, mountPath: /etc/leased/mongo, readOnly: true}
            - {name: tls, mountPath: /etc/leased/tls, readOnly: true}
            - {name: auth, mountPath: /etc/leased/auth, readOnly: true}
      volumes:
        - {name: mongo, secret: {secretName: leased-mongo}}
        - {name: tls, secret: {secretName: leased-tls}}
        - {name: auth, secret: {secretName: leased-auth}}
