id: google-vertex-ai
display_name: Google Vertex AI
description: Call published models with an access token
category: inference
inference_capable: true
credentials:
  - name: token
    env_vars: [GOOGLE_VERTEX_AI_TOKEN, VERTEX_AI_TOKEN]
    required: true
    auth_style: bearer
    header_name: authorization
    refresh:
      strategy: oauth2_refresh_token  # or, at the same URL, google_service_account_jwt
      token_url: https://oauth2.googleapis.com/token
      scopes: [https://www.googleapis.com/auth/cloud-platform]
discovery:
  credentials: [token]
endpoints:
  - host: aiplatform.googleapis.com
    port: 443
    protocol: rest
    enforcement: enforce
    rules:
      - allow: {method: GET, path: "/*/publishers/**"}
      - allow: {method: POST, path: "/*/projects/*/locations/*/publishers/*/models/*"}
      - allow: {method: POST, path: "/*/projects/*/locations/*/endpoints/*/chat/completions"}
  - host: "*-aiplatform.googleapis.com"
    port: 443
    protocol: rest
    enforcement: enforce
    rules:
      - allow: {method: GET, path: "/*/publishers/**"}
      - allow: {method: POST, path: "/*/projects/*/locations/*/publishers/*/models/*"}
      - allow: {method: POST, path: "/*/projects/*/locations/*/endpoints/*/chat/completions"}
  - host: aiplatform.*.rep.googleapis.com
    port: 443
    protocol: rest
    enforcement: enforce
    rules:
      - allow: {method: GET, path: "/*/publishers/**"}
      - allow: {method: POST, path: "/*/projects/*/locations/*/publishers/*/models/*"}
      - allow: {method: POST, path: "/*/projects/*/locations/*/endpoints/*/chat/completions"}
nacre:
  config:
    VERTEX_AI_PROJECT_ID:
      env_vars: [VERTEX_AI_PROJECT_ID, ANTHROPIC_VERTEX_PROJECT_ID, GOOGLE_CLOUD_PROJECT]
    VERTEX_AI_REGION:
      env_vars: [VERTEX_AI_REGION, CLOUD_ML_REGION, GOOGLE_CLOUD_LOCATION]
      default: us-central1
  environment:
    ANTHROPIC_VERTEX_PROJECT_ID: "{{config.VERTEX_AI_PROJECT_ID}}"
    CLAUDE_CODE_SKIP_VERTEX_AUTH: "1"  # a request with no token is given one
    CLOUD_ML_REGION: "{{config.VERTEX_AI_REGION}}"
    GOOGLE_CLOUD_LOCATION: "{{config.VERTEX_AI_REGION}}"
    GOOGLE_CLOUD_PROJECT: "{{config.VERTEX_AI_PROJECT_ID}}"
    VERTEX_LOCATION: "{{config.VERTEX_AI_REGION}}"
