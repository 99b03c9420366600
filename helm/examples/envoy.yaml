# Envoy in front of the gateway's gRPC port: envoy -c envoy.yaml
static_resources:
  listeners:
    - name: grpc
      address:
        socket_address: {address: 0.0.0.0, port_value: 8080}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: subgate
                # Keep it above the gateway's heartbeat (15 s) and the longest request's timeout.
                stream_idle_timeout: 300s
                http2_protocol_options:
                  # At this limit, a client's subscriptions would block its publishes.
                  max_concurrent_streams: 10000
                route_config:
                  virtual_hosts:
                    - name: subgate
                      domains: ["*"]
                      routes:
                        - match: {prefix: /}
                          # The default timeout ends every subscription after 15 s. There is no retry
                          # policy: only the client knows whether a publish is safe to retry.
                          route: {cluster: subgate, timeout: 0s}
                http_filters:
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
  clusters:
    - name: subgate
      type: STRICT_DNS
      load_assignment:
        cluster_name: subgate
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: subgate, port_value: 50051}
      circuit_breakers:
        # Each subscription counts as an open request, and the defaults are 1,024.
        thresholds:
          - {max_requests: 100000, max_pending_requests: 100000}
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config:
            http2_protocol_options:
              # The gateway cannot observe messages that Envoy buffers for a slow subscriber, or
              # reassign them to another member of the queue group.
              initial_stream_window_size: 1048576
              # The gateway allows a ping every 5 s.
              connection_keepalive: {interval: 30s, timeout: 10s}
