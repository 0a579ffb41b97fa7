# Needs Kubernetes 1.30 or later. Native sidecars start in the order listed, before the application, and stop in the
# reverse order, after it. So Sluicegate answers for as long as Envoy runs, and Envoy for as long as the application.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: app
spec:
  replicas: 2
  selector:
    matchLabels: {app: app}
  template:
    metadata:
      labels: {app: app}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "16090"
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        # The group may write to the socket, which lets Envoy connect.
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: sluicegate
          image: sluicegate:0.1.0
          restartPolicy: Always
          command: [/bin/sluicegate]
          env:
            - {name: RULES, value: /etc/sluicegate/rules}
            - {name: GRPC_UDS, value: /run/sluicegate/grpc.sock}
            - {name: REDIS_URL, value: "redis:6379"}
            # While Redis is down, pods still start, and each enforces its share of every limit.
            - {name: STORE_FAILURE, value: local}
            - {name: EXPECTED_REPLICAS, value: "2"}
            - {name: MAX_COUNTERS, value: "200000"}
            # /json and the dashboard stay inside the pod. Health and metrics are on 16090.
            - {name: HOST, value: 127.0.0.1}
            - {name: PORT, value: "16080"}
            - {name: DEBUG_PORT, value: "16070"}
            - {name: USE_PROMETHEUS, value: "true"}
            - {name: PROMETHEUS_ADDR, value: ":16090"}
            - {name: THREADS, value: "1"}
            # Envoy has already exited when the signal comes.
            - {name: DRAIN_DELAY, value: 0s}
          ports:
            - {name: sluicegate, containerPort: 16090}
          # Holds Envoy back until the socket answers. There is no readiness probe, since the pod can serve without
          # its limiter.
          startupProbe:
            httpGet: {path: /healthcheck, port: 16090}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            tcpSocket: {port: 16090}
          # No CPU limit: one throttled period outlasts Envoy's timeout.
          resources:
            requests: {cpu: 50m, memory: 32Mi}
            limits: {memory: 256Mi}
          securityContext:
            runAsUser: 65532
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: rules, mountPath: /etc/sluicegate/rules, readOnly: true}
            - {name: socket, mountPath: /run/sluicegate}
        - name: envoy
          image: envoyproxy/envoy:distroless-v1.40.2
          restartPolicy: Always
          args: [--config-path, /etc/envoy/envoy.yaml, --concurrency, "2", --disable-hot-restart]
          ports:
            - {name: http, containerPort: 10000}
          readinessProbe:
            tcpSocket: {port: 10000}
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext:
            runAsUser: 101
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: envoy, mountPath: /etc/envoy, readOnly: true}
            - {name: socket, mountPath: /run/sluicegate}
      containers:
        # Yours goes here. On loopback, it cannot be reached round Envoy.
        - name: app
          image: hashicorp/http-echo:1.0
          args: ["-listen=127.0.0.1:8080", -text=hello]
          lifecycle:
            # Keeps all three running until the Service has stopped sending to this pod.
            preStop:
              sleep: {seconds: 5}
          resources:
            requests: {cpu: 10m, memory: 16Mi}
            limits: {memory: 64Mi}
          securityContext:
            runAsUser: 1000
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      volumes:
        - name: rules
          configMap: {name: app-rules}
        - name: envoy
          configMap: {name: app-envoy}
        - name: socket
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
---
apiVersion: v1
kind: Service
metadata:
  name: app
spec:
  selector: {app: app}
  ports:
    - {name: http, port: 80, targetPort: 10000}
