# The gateway as a native sidecar (Kubernetes 1.29 or later), on a Unix socket. It serves only this
# pod: two replicas are two independent brokers.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  selector:
    matchLabels: {app: worker}
  template:
    metadata:
      labels: {app: worker}
    spec:
      automountServiceAccountToken: false
      # Kubernetes would set SUBGATE_* variables for a Service named subgate.
      enableServiceLinks: false
      # The sidecar receives SIGTERM after the application exits, so this covers both shutdowns.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        # Only the socket's owner may connect, so both containers need the same (arbitrary) user.
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: subgate
          image: subgate:0.1.0 # Replace with the image in your registry.
          restartPolicy: Always
          args:
            - --grpc-listen=unix:/run/subgate/grpc.sock
            - --http-listen=127.0.0.1:9000 # WebSub. Change it if the application uses port 9000.
            - --admin-listen=0.0.0.0:9464 # The kubelet probes the pod's address.
            - --data-dir=/var/lib/subgate
            - --drain-time=10s
          ports:
            - {name: admin, containerPort: 9464}
          # The application starts once this passes.
          startupProbe:
            httpGet: {path: /readyz, port: 9464}
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: 9464}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 512Mi}
            limits: {memory: 512Mi}
          securityContext: &restricted
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: socket, mountPath: /run/subgate}
            - {name: data, mountPath: /var/lib/subgate}
      containers:
        # The CLI is a placeholder for your application.
        - name: application
          image: subgate:0.1.0
          command: [/usr/bin/subgate, reply, greet, "Hello, {{Request}}"]
          env:
            - {name: SUBGATE_SERVER, value: "unix:/run/subgate/grpc.sock"}
          securityContext: *restricted
          volumeMounts:
            - {name: socket, mountPath: /run/subgate}
      volumes:
        - {name: socket, emptyDir: {}}
        # Survives a container restart only. For persistence, use a StatefulSet with a claim.
        - {name: data, emptyDir: {}}
