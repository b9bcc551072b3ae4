id: copilot
display_name: GitHub Copilot CLI
description: Run Copilot with a GitHub token, which opens nothing of GitHub's own API
category: agent
inference_capable: true
credentials:
  - name: token
    env_vars: [COPILOT_GITHUB_TOKEN, GH_TOKEN, GITHUB_TOKEN]
    required: true
    auth_style: bearer
    header_name: authorization
discovery:
  credentials: [token]
endpoints:
  - host: api.github.com
    port: 443
    path: /copilot_internal/**
    protocol: rest
    enforcement: enforce
    rules:
      - allow: {method: GET, path: "/copilot_internal/*"}
  - host: api.github.com
    port: 443
    path: /copilot/**
    protocol: rest
    enforcement: enforce
    rules:
      - allow: {method: GET, path: "/copilot/*"}
  - host: api.github.com
    port: 443
    path: /repos/github/copilot-cli/releases
    protocol: rest
    enforcement: enforce
    rules:
      - allow: {method: GET, path: "/repos/github/copilot-cli/releases"}
  - host: api.githubcopilot.com
    port: 443
    protocol: rest
    enforcement: enforce
    access: read-write
    deny_rules:  # GitHub's MCP server acts with all of the token's rights
      - {method: "*", path: "/mcp{,/**}"}
  - host: api.*.githubcopilot.com
    port: 443
    protocol: rest
    enforcement: enforce
    access: read-write
    deny_rules:  # GitHub's MCP server acts with all of the token's rights
      - {method: "*", path: "/mcp{,/**}"}
nacre:
  config:
    folder: {env_vars: [COPILOT_HOME], default: ~/.copilot}
    model: {env_vars: [COPILOT_MODEL]}
  environment:
    COPILOT_AUTO_UPDATE: "false"
    COPILOT_MODEL: "{{config.model}}"
  commands:
    copilot: [--disable-builtin-mcps]
  home:
    - path: .copilot/config.json
      writable: true
      content: |
        {"trustedFolders": ["{{workdir}}"]}
    - path: .copilot/copilot-instructions.md
      source: "{{config.folder}}/copilot-instructions.md"
    - {path: .copilot/agents, source: "{{config.folder}}/agents"}
    - {path: .copilot/skills, source: "{{config.folder}}/skills"}
    - {path: .agents/skills}
