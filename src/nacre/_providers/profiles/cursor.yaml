id: cursor
display_name: Cursor CLI
description: Run Cursor's command-line agent with an API key
category: agent
inference_capable: true
credentials:
  - name: api_key
    env_vars: [CURSOR_API_KEY]
    required: true
    auth_style: bearer
    header_name: authorization
    nacre:
      hosts: [api2.cursor.sh]  # which trades it for a session token
discovery:
  credentials: [api_key]
endpoints:
  - host: api2.cursor.sh
    port: 443
    protocol: rest
    enforcement: enforce
    access: read-write
  - host: "**.api5.cursor.sh"
    port: 443
    protocol: rest
    enforcement: enforce
    access: read-write
  - host: repo42.cursor.sh
    port: 443
    protocol: rest
    enforcement: enforce
    access: read-write
nacre:
  commands:
    cursor-agent: []
  home:
    - {path: .cursor/commands}
    - {path: .cursor/rules}
    - {path: .cursor/skills}
    - {path: .agents/skills}
