id: openrouter
display_name: OpenRouter
description: Call models through OpenRouter with an API key
category: inference
inference_capable: true
credentials:
  - name: api_key
    env_vars: [OPENROUTER_API_KEY]
    required: true
    auth_style: bearer
    header_name: authorization
discovery:
  credentials: [api_key]
endpoints:
  - host: openrouter.ai
    port: 443
    protocol: rest
    enforcement: enforce
    access: read-write
binaries: [/usr/bin/curl, /usr/local/bin/curl]
