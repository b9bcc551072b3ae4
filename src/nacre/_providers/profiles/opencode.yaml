id: opencode
display_name: OpenCode
description: Run OpenCode with a key for its own service, OpenRouter, Anthropic or OpenAI
category: agent
inference_capable: true
credentials:
  - name: opencode
    env_vars: [OPENCODE_API_KEY]
    auth_style: bearer
    header_name: authorization
    nacre:
      hosts: [opencode.ai]
      stored: {file: "{{config.data}}/opencode/auth.json", field: opencode.key}
  - name: openrouter
    env_vars: [OPENROUTER_API_KEY]
    auth_style: bearer
    header_name: authorization
    nacre:
      hosts: [openrouter.ai]
      stored: {file: "{{config.data}}/opencode/auth.json", field: openrouter.key}
  - name: anthropic
    env_vars: [ANTHROPIC_API_KEY]
    auth_style: header
    header_name: x-api-key
    nacre:
      hosts: [api.anthropic.com]
      stored: {file: "{{config.data}}/opencode/auth.json", field: anthropic.key}
  - name: openai
    env_vars: [OPENAI_API_KEY]
    auth_style: bearer
    header_name: authorization
    nacre:
      hosts: [api.openai.com]
      stored: {file: "{{config.data}}/opencode/auth.json", field: openai.key}
discovery:
  credentials: [opencode, openrouter, anthropic, openai]
endpoints:
  - host: opencode.ai
    port: 443
    protocol: rest
    enforcement: enforce
    access: read-write
  - host: openrouter.ai
    port: 443
    protocol: rest
    enforcement: enforce
    access: read-write
  - host: api.anthropic.com
    port: 443
    protocol: rest
    enforcement: enforce
    access: read-write
  - host: api.openai.com
    port: 443
    protocol: rest
    enforcement: enforce
    access: read-write
  - host: models.opencode.ai
    port: 443
    protocol: rest
    enforcement: enforce
    rules:
      - allow: {method: GET, path: /api.json}  # the list of models
nacre:
  sign_in: optional  # its own service has models that need no key
  config:
    data: {env_vars: [XDG_DATA_HOME], default: ~/.local/share}
    settings: {env_vars: [XDG_CONFIG_HOME], default: ~/.config}
  environment:
    OPENCODE_DISABLE_AUTOUPDATE: "1"
    OPENCODE_DISABLE_LSP_DOWNLOAD: "1"
  commands:
    opencode: []
  home:
    # With these two it does not try to fetch its plugin library at each start.
    - {path: .config/opencode/node_modules/.keep, writable: true, content: ""}
    - path: .config/opencode/package-lock.json
      writable: true
      content: |
        {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
    - {path: .config/opencode/AGENTS.md, source: "{{config.settings}}/opencode/AGENTS.md"}
    - {path: .config/opencode/agent, source: "{{config.settings}}/opencode/agent"}
    - {path: .config/opencode/agents, source: "{{config.settings}}/opencode/agents"}
    - {path: .config/opencode/command, source: "{{config.settings}}/opencode/command"}
    - {path: .config/opencode/commands, source: "{{config.settings}}/opencode/commands"}
    - {path: .config/opencode/skill, source: "{{config.settings}}/opencode/skill"}
    - {path: .config/opencode/skills, source: "{{config.settings}}/opencode/skills"}
    - {path: .agents/skills}
    - {path: .claude/CLAUDE.md}
    - {path: .claude/skills}
