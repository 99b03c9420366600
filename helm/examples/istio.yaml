# For a release named subgate, in its namespace. Istio sets no route or stream idle timeout by
# default. These resources override any mesh-wide policy that does.
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata:
  name: subgate
spec:
  hosts: [subgate]
  http:
    - match: [port: 50051]
      route:
        - destination: {host: subgate, port: {number: 50051}}
      # A timeout here would end every subscription.
      timeout: 0s
      # Only the client knows whether a publish has an id and is therefore safe to retry.
      retries: {attempts: 0}
    - match: [port: 9000]
      route:
        - destination: {host: subgate, port: {number: 9000}}
      retries: {attempts: 0}
---
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata:
  name: subgate
spec:
  host: subgate
  trafficPolicy:
    connectionPool:
      tcp:
        # Detects connections to a failed node.
        tcpKeepalive: {time: 30s, interval: 10s, probes: 3}
      http:
        # Each subscription counts as an open request.
        http2MaxRequests: 100000
