id: claude-code
display_name: Claude Code
description: Run Claude Code with an API key or a subscription
category: agent
inference_capable: true
credentials:
  - name: api_key
    env_vars: [ANTHROPIC_API_KEY]
    auth_style: header
    header_name: x-api-key
    nacre:
      hosts: [api.anthropic.com]
  - name: subscription
    env_vars: [CLAUDE_CODE_OAUTH_TOKEN]
    auth_style: bearer
    header_name: authorization
    nacre:
      hosts: [api.anthropic.com]
      stored:
        file: "{{config.folder}}/.credentials.json"
        field: claudeAiOauth.accessToken
        expires: claudeAiOauth.expiresAt
discovery:
  credentials: [api_key, subscription]
endpoints:
  - host: api.anthropic.com
    port: 443
    protocol: rest
    enforcement: enforce
    # Not the whole host: a subscription's token could make an API key there, and read it.
    rules:
      - allow: {method: GET, path: /api/hello}
      - allow: {method: GET, path: "/api/claude_code/**"}  # an organisation's settings and limits
      - allow: {method: GET, path: "/api/oauth/{profile,usage}"}
      - allow: {method: GET, path: /api/web/domain_info}  # asked before it fetches a page
      - allow: {method: GET, path: "/v1/models{,/*}"}
      - allow: {method: POST, path: /v1/messages}
      - allow: {method: POST, path: /v1/messages/count_tokens}
nacre:
  sign_in: required
  config:
    folder: {env_vars: [CLAUDE_CONFIG_DIR], default: ~/.claude}
    model: {env_vars: [ANTHROPIC_MODEL]}
    plan:
      stored: {file: "{{config.folder}}/.credentials.json", field: claudeAiOauth.subscriptionType}
    bedrock: {env_vars: [CLAUDE_CODE_USE_BEDROCK]}
    vertex: {env_vars: [CLAUDE_CODE_USE_VERTEX]}
  environment:
    ANTHROPIC_MODEL: "{{config.model}}"
    CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1"  # updates, telemetry and error reports
    CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL: "1"
    CLAUDE_CODE_SANDBOXED: "1"  # so it does not ask whether to trust the folder
    CLAUDE_CODE_SUBSCRIPTION_TYPE: "{{config.plan}}"
    CLAUDE_CODE_USE_BEDROCK: "{{config.bedrock}}"
    CLAUDE_CODE_USE_VERTEX: "{{config.vertex}}"
  commands:
    claude: ['--settings={"sandbox":{"enabled":false}}']  # a project's settings may turn it on
  home:
    # It remembers an approved key by the last 20 characters: here, those of the placeholder.
    - path: .claude.json
      writable: true
      content: |
        {
          "hasCompletedOnboarding": true,
          "customApiKeyResponses": {"approved": ["00_ANTHROPIC_API_KEY"]}
        }
    - {path: .claude/CLAUDE.md, source: "{{config.folder}}/CLAUDE.md"}
    - {path: .claude/agents, source: "{{config.folder}}/agents"}
    - {path: .claude/commands, source: "{{config.folder}}/commands"}
    - {path: .claude/rules, source: "{{config.folder}}/rules"}
    - {path: .claude/skills, source: "{{config.folder}}/skills"}
