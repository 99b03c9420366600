# It has no RBAC permissions. A service mesh derives the gateway's identity from it.
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "subgate.metadata" (list . "") | nindent 2 }}
automountServiceAccountToken: false
