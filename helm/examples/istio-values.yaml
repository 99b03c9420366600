# Values for a namespace with Istio's sidecars, to go with istio.yaml. The mesh encrypts; callers
# still send tokens.
drainSeconds: 20
podAnnotations:
  # A proxy that is not a native sidecar exits 5 s after SIGTERM, which would interrupt the drain.
  proxy.istio.io/config: |
    holdApplicationUntilProxyStarts: true
    terminationDrainDuration: 25s
