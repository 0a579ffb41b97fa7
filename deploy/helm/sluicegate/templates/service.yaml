apiVersion: v1
kind: Service
metadata:
  {{- include "sluicegate.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "sluicegate.selector" . | nindent 4 }}
  {{- /* Istio takes the protocol from a port's name. */}}
  ports:
    - {name: grpc, port: 8081, targetPort: grpc}
    - {name: http, port: 8080, targetPort: http}
    - {name: http-metrics, port: 9090, targetPort: metrics}
