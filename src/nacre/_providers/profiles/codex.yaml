id: codex
display_name: Codex
description: Run Codex with an API key or a ChatGPT subscription
category: agent
inference_capable: true
credentials:
  - name: codex_key
    env_vars: [CODEX_API_KEY]
    auth_style: bearer
    header_name: authorization
    nacre:
      hosts: [api.openai.com]
  # Before OPENAI_API_KEY, which Codex itself would leave alone.
  - name: subscription
    env_vars: [CODEX_AUTH_ACCESS_TOKEN]
    auth_style: bearer
    header_name: authorization
    nacre:
      hosts: [chatgpt.com]
      stored: {file: "{{config.folder}}/auth.json", field: tokens.access_token}
  - name: openai_key
    env_vars: [OPENAI_API_KEY]
    auth_style: bearer
    header_name: authorization
    nacre:
      hosts: [api.openai.com]
      stored: {file: "{{config.folder}}/auth.json", field: OPENAI_API_KEY}
discovery:
  credentials: [codex_key, subscription, openai_key]
endpoints:
  - host: api.openai.com
    port: 443
    protocol: rest
    enforcement: enforce
    access: read-write
  - host: chatgpt.com
    port: 443
    protocol: rest
    enforcement: enforce
    # Not the whole host: the token also opens the account's conversations.
    rules:
      - allow: {method: GET, path: "/backend-api/codex/**"}
      - allow: {method: POST, path: "/backend-api/codex/**"}
      - allow: {method: GET, path: /backend-api/wham/accounts/check}
      - allow: {method: GET, path: /backend-api/wham/config/bundle}
      - allow: {method: GET, path: /backend-api/wham/rate-limit-reset-credits}
      - allow: {method: GET, path: /backend-api/wham/settings/user}
      - allow: {method: GET, path: /backend-api/wham/usage}
nacre:
  sign_in: required
  config:
    folder: {env_vars: [CODEX_HOME], default: ~/.codex}
    account:
      env_vars: [CODEX_AUTH_ACCOUNT_ID]
      stored: {file: "{{config.folder}}/auth.json", field: tokens.account_id}
  commands:
    codex: [-c, sandbox_mode="danger-full-access"]  # whatever an older config.toml says
  home:
    - path: .codex/config.toml
      writable: true
      content: |
        sandbox_mode = "danger-full-access"
        check_for_update_on_startup = false

        [analytics]
        enabled = false

        [features]
        api_key_model_discovery = false  # it would send the key to chatgpt.com
        apps = false
        daemon_auto_start = false  # it would copy the whole program into the home folder
        plugins = false

        [projects."{{workdir}}"]
        trust_level = "trusted"
    - path: .codex/auth.json
      content: |
        {"auth_mode": "apikey", "OPENAI_API_KEY": "{{credential.codex_key}}"}
    - path: .codex/auth.json
      content: |
        {"auth_mode": "apikey", "OPENAI_API_KEY": "{{credential.openai_key}}"}
    # In this mode Codex leaves renewal to others. The ID token is an empty JWT.
    - path: .codex/auth.json
      content: |
        {
          "auth_mode": "chatgptAuthTokens",
          "last_refresh": "2000-01-01T00:00:00Z",
          "tokens": {
            "access_token": "{{credential.subscription}}",
            "account_id": "{{config.account}}",
            "id_token": "e30.e30.e30",
            "refresh_token": ""
          }
        }
    - {path: .codex/AGENTS.md, source: "{{config.folder}}/AGENTS.md"}
    - {path: .codex/AGENTS.override.md, source: "{{config.folder}}/AGENTS.override.md"}
    # One level down, because Codex writes its own skills beside them.
    - {path: .codex/skills/yours, source: "{{config.folder}}/skills"}
    - {path: .agents/skills}
