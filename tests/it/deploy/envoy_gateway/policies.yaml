# No route has hostnames. The Gateway comes last, so that its proxy starts with every policy in place.
apiVersion: v1
kind: Service
metadata: {name: app}
spec:
  ports: [{name: http, port: 80}]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: app
  labels: {kubernetes.io/service-name: app}
addressType: IPv4
ports: [{name: http, port: 3000}]
endpoints: [{addresses: [192.0.2.1], conditions: {ready: true}}]
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: BackendTrafficPolicy
metadata: {name: header}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: HTTPRoute, name: header}]
  rateLimit:
    global:
      rules:
        - clientSelectors: [{headers: [{name: x-user, type: Distinct}]}]
          limit: {requests: 3, unit: Hour}
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: BackendTrafficPolicy
metadata: {name: cidr}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: HTTPRoute, name: cidr}]
  rateLimit:
    global:
      rules:
        - clientSelectors: [{sourceCIDR: {value: 203.0.113.0/25, type: Distinct}}]
          limit: {requests: 2, unit: Hour}
        - clientSelectors: [{sourceCIDR: {value: 203.0.113.128/25, type: Exact}}]
          limit: {requests: 3, unit: Hour}
---
# For the two routes that have no policy of their own.
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: BackendTrafficPolicy
metadata: {name: shared}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: Gateway, name: edge}]
  rateLimit:
    global:
      rules:
        - {shared: true, limit: {requests: 3, unit: Hour}}
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: BackendTrafficPolicy
metadata: {name: shadow}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: HTTPRoute, name: shadow}]
  rateLimit:
    global:
      rules:
        - clientSelectors: [{headers: [{name: x-user, type: Distinct}, {name: x-plan, value: free}]}]
          limit: {requests: 1, unit: Hour}
          shadowMode: true
        - limit: {requests: 4, unit: Hour}
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: BackendTrafficPolicy
metadata: {name: price}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: HTTPRoute, name: price}]
  rateLimit:
    global:
      rules:
        - limit: {requests: 10, unit: Hour}
          cost: {request: {from: Number, number: 4}}
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: BackendTrafficPolicy
metadata: {name: usage}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: HTTPRoute, name: usage}]
  rateLimit:
    global:
      rules:
        - limit: {requests: 1000, unit: Hour}
          cost: {request: {from: Number, number: 0}, response: {from: Number, number: 400}}
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: BackendTrafficPolicy
metadata: {name: monthly}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: HTTPRoute, name: monthly}]
  rateLimit:
    global:
      rules:
        - limit: {requests: 2, unit: Month}
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: ClientTrafficPolicy
metadata: {name: forwarded-for}
spec:
  targetRefs: [{group: gateway.networking.k8s.io, kind: Gateway, name: edge}]
  clientIPDetection: {xForwardedFor: {numTrustedHops: 1}}
---
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata: {name: eg}
spec: {controllerName: gateway.envoyproxy.io/gatewayclass-controller}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: edge}
spec:
  gatewayClassName: eg
  listeners: [{name: http, protocol: HTTP, port: 8000}]
