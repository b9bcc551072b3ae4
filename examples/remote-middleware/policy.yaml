version: 1
network_policies:
  httpbin:
    binaries: [{path: /usr/bin/curl}]
    endpoints:
      - {host: httpbin.org, port: 443, protocol: rest, enforcement: enforce, access: read-write}
network_middlewares:
  cards:
    middleware: cards
    config: {mask: "[CARD]"}
    endpoints: {include: [httpbin.org]}
