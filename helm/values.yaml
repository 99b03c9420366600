# docs/kubernetes.md documents these values. A key that is not in values.schema.json is an error.

image:
  # No public image exists. Build the Dockerfile, push the image, and set its repository here.
  repository: subgate
  # The chart's appVersion if empty.
  tag: ""
  # "sha256:...". It overrides the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Without NATS: 1, or 0 to stop the gateway and keep its data. If empty: 1, or 2 with NATS.
replicaCount:
fullnameOverride: ""

# The gateway's drain timeout. The pod's termination grace period is 10 s longer.
drainSeconds: 20
# "[::]" in an IPv6 or dual-stack cluster.
listenHost: 0.0.0.0
# The hub's external URL. If empty: the host of the Ingress or the HTTPRoute, else the Service.
publicUrl: ""

# The next five values go into the server's settings file and use its keys (docs/settings.md).
settings: {}
#  log_format: json
#  max_message_size: 2MiB
durables: []
#  - name: billing
#    subjects: ["orders.>"]
#    owner: billing
follow: []
#  - url: https://blog.example/feed.xml
#    subject: news.blog
bridges: []
#  - redis: rediss://redis:6379
#    password_secret: {name: redis, key: password}     # In place of password_file.
#    ca_secret: redis-ca                               # With ca.crt, in place of tls_ca.
#    tls_secret: redis-client                          # With tls.crt and tls.key.
#    routes: [{channel: chat, subject: chat, direction: both}]
identities: []
#  - name: billing
#    token_secret: {name: billing-token, key: token}   # In place of token_file.
#    subscribe: ["orders.>"]

auth:
  # A Secret whose key "token" is the token of the identity "admin". If empty, one is generated.
  # Set it with `helm template` and tools built on it, which would generate a new token each time.
  existingSecret: ""
  # Grants all permissions to anonymous gRPC clients. Use it only if a mesh authorizes clients.
  allowAnonymous: false

tls:
  # A kubernetes.io/tls Secret. It turns TLS on for the gRPC and HTTP ports.
  secretName: ""
  # A Secret whose key "ca.crt" contains the CA certificates that verify clients.
  clientCASecretName: ""
  # With clientCASecretName: "required", or "optional" to accept clients that have only a token.
  clientAuth: required

# With a URL, the gateways are stateless and run as a Deployment. See docs/cluster.md.
nats:
  # A comma-separated list of URLs, such as nats://nats.messaging.svc:4222.
  url: ""
  # Instead of url, if it contains a password: a Secret with the URL under the key "url".
  urlSecretName: ""
  # A Secret whose key "user.creds" contains a NATS user's credentials.
  credentialsSecretName: ""
  # A Secret whose key "ca.crt" contains the CA certificates that verify the NATS servers.
  caSecretName: ""
  # A kubernetes.io/tls Secret with the client certificate for NATS.
  tlsSecretName: ""

# The next three values apply only with NATS.
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 10
  # A percentage of resources.requests.cpu, so set that to a gateway's intended CPU usage.
  targetCPUUtilizationPercentage: 70
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1
# A constraint without a labelSelector gets the gateways' selector.
topologySpreadConstraints:
  - {topologyKey: topology.kubernetes.io/zone, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}
  - {topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}

# Not used with NATS.
persistence:
  # If false, stored messages and WebSub leases are deleted with the pod.
  enabled: true
  existingClaim: ""
  # The cluster's default if empty.
  storageClass: ""
  # Capacity for the default max_backlog (16 GiB), websub_total_backlog (4 GiB) and compaction.
  size: 32Gi

service:
  type: ClusterIP
  annotations: {}
  grpcPort: 50051
  httpPort: 9000
  # If empty: "grpc", or "tls" with TLS. Some Gateway API controllers need "kubernetes.io/h2c".
  grpcAppProtocol: ""

# Either ingress or httpRoute exposes /hub, /topics and /callbacks.
ingress:
  enabled: false
  host: ""
  className: ""
  annotations: {}
  tlsSecretName: ""
httpRoute:
  enabled: false
  host: ""
  parentRefs: []

networkPolicy:
  enabled: false
  # The peers allowed on each port. The default is the namespace's pods. An empty list denies all.
  grpcFrom: [podSelector: {}]
  httpFrom: [podSelector: {}]
  adminFrom: [podSelector: {}]
  # Egress rules. With none, outbound traffic is not limited.
  egress: []

# serviceMonitor and prometheusRule require the Prometheus Operator.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s
prometheusRule:
  enabled: false
  labels: {}
  # The names of alerts in files/alerts.yaml to omit.
  disabled: []
# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

# How `helm test` connects when TLS is on.
tests:
  # The key in tls.secretName that contains the CA certificate. If empty, the system's CAs.
  caKey: ca.crt
  # A name in the certificate, if it lacks NAME.NAMESPACE.svc.
  serverName: ""
  # A kubernetes.io/tls Secret with a client certificate, where one is required.
  clientSecretName: ""

# The gateway derives its buffer sizes and connection limit from the memory limit.
resources:
  requests:
    cpu: 100m
    memory: 1Gi
  limits:
    memory: 1Gi

startupProbe:
  periodSeconds: 2
  timeoutSeconds: 2
  # Ten minutes to open a large store.
  failureThreshold: 300
readinessProbe:
  periodSeconds: 5
  timeoutSeconds: 5
  failureThreshold: 3
livenessProbe:
  periodSeconds: 10
  timeoutSeconds: 5
  failureThreshold: 6

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
