id: github
display_name: GitHub, read-only
description: Read the API, clone and fetch
category: source_control
annotations:
  nacre/advice: to push or to work on pull requests, use --provider github-write
credentials:
  - name: token
    env_vars: [GITHUB_TOKEN, GH_TOKEN]
    required: true
    auth_style: bearer
    header_name: authorization
discovery:
  credentials: [token]
endpoints:
  - host: api.github.com
    port: 443
    protocol: rest
    enforcement: enforce
    access: read-only
    allow_encoded_slash: true  # branch and label names may hold a slash
  - host: api.github.com
    port: 443
    path: /graphql
    protocol: graphql
    enforcement: enforce
    access: read-only
  - host: github.com
    port: 443
    protocol: rest
    enforcement: enforce
    rules:
      - allow: {method: GET, path: "/**"}
      - allow: {method: OPTIONS, path: "/**"}
      - allow: {method: POST, path: "/**/git-upload-pack"}  # clone and fetch
binaries: [/usr/bin/gh, /usr/local/bin/gh, /usr/bin/git, /usr/local/bin/git]
