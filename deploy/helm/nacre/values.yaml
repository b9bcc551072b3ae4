# Nacre's docs/operating.md explains these. A value that the chart does not know is an error.

# Built from deploy/Containerfile. It runs the gateway and the supervisors, and is the image of a
# sandbox that names none. Empty: nacre:APP_VERSION, which must be on the nodes already.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: [] # names of Secrets, in this namespace and in that of the sandboxes

# Where sandboxes run. It must exist. Empty: in the release's own namespace.
sandboxNamespace: ""

# The gateway's user and group. With `assigned`, the cluster chooses, as OpenShift does, for
# sandboxes too.
uid: 1000

key:
  secret: "" # a Secret whose `key` is 32 bytes in Base64. Empty: the chart makes one, once
  previousSecret: "" # the Secret that `secret` takes over from, while the key is rotated

database:
  secret: "" # a Secret whose `url` is PostgreSQL's. Empty: SQLite, on a claim like this:
  size: 2Gi
  storageClass: ""

tls:
  secret: "" # a Secret with `tls.crt` and `tls.key`. Empty: from the gateway's own CA, for
  names: [] # these host names and addresses, besides the Service's and loopback's

service:
  type: ClusterIP
  port: 17670
  consolePort: 8443 # with settings.console
  annotations: {}

# Any other settings of the gateway, as in its TOML file: oidc, console, quota, host, kubernetes,
# interceptors, middleware, otlp, image, and so on.
settings: {}

# What settings can name. Neither `files` nor `env` is a place for a secret.
files: {} # NAME: TEXT is at /etc/nacre/NAME
secrets: [] # each key of these Secrets is at /etc/secrets/SECRET/KEY
env: {}

# Keeps the pod and its volumes, with no gateway in it, for a restore.
maintenance: false

# Of the gateway's pod. Those of sandboxes are in settings.kubernetes.
resources:
  requests:
    cpu: 100m
    memory: 256Mi
nodeSelector: {}
tolerations: []
priorityClassName: ""
podAnnotations: {}
podLabels: {}
