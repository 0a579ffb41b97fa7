# Limits each tenant's requests in flight at the ingress gateway, with the first rule of docs/in-flight.md. Use it in
# place of gateway.yaml. Expects the chart as release and namespace "sluicegate", and Istio 1.25 or later.
apiVersion: networking.istio.io/v1alpha3
kind: EnvoyFilter
metadata:
  name: sluicegate-in-flight
  # The gateway's own namespace.
  namespace: istio-system
spec:
  workloadSelector:
    labels: {istio: ingressgateway}
  configPatches:
    - applyTo: HTTP_FILTER
      match:
        context: GATEWAY
        listener:
          filterChain:
            filter:
              name: envoy.filters.network.http_connection_manager
              subFilter: {name: envoy.filters.http.router}
      patch:
        operation: INSERT_BEFORE
        value:
          name: envoy.filters.http.ratelimit
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
            domain: api
            timeout: 0.05s
            # Requests pass while Sluicegate cannot be reached.
            failure_mode_deny: false
            enable_x_ratelimit_headers: DRAFT_VERSION_03
            rate_limit_service:
              transport_api_version: V3
              grpc_service:
                envoy_grpc:
                  cluster_name: outbound|8081||sluicegate.sluicegate.svc.cluster.local
                  authority: sluicegate.sluicegate.svc.cluster.local
    - applyTo: VIRTUAL_HOST
      match:
        context: GATEWAY
      patch:
        operation: MERGE
        value:
          rate_limits:
            - actions:
                - request_headers: {header_name: x-tenant-id, descriptor_key: tenant}
            # Hands the ticket back when the request ends.
            - apply_on_stream_done: true
              actions:
                - metadata:
                    descriptor_key: sluicegate_ticket
                    metadata_key: {key: envoy.filters.http.ratelimit, path: [{key: ticket}]}
                    default_value: none
