id: anthropic
display_name: Anthropic
description: Call Claude models with an API key
category: inference
inference_capable: true
credentials:
  - name: api_key
    env_vars: [ANTHROPIC_API_KEY]
    required: true
    auth_style: header
    header_name: x-api-key
discovery:
  credentials: [api_key]
endpoints:
  - host: api.anthropic.com
    port: 443
    protocol: rest
    enforcement: enforce
    access: read-write
binaries: [/usr/bin/curl, /usr/local/bin/curl]
