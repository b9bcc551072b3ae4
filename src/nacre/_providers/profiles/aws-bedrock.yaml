id: aws-bedrock
display_name: Amazon Bedrock
description: Call and list models, with AWS keys
category: inference
inference_capable: true
credentials:
  - name: access_key_id
    env_vars: [AWS_ACCESS_KEY_ID]
    required: true
    refresh:
      strategy: aws_sts_assume_role
      additional_outputs:
        - {output: secret_access_key, credential: secret_access_key}
        - {output: session_token, credential: session_token}
  - {name: secret_access_key, env_vars: [AWS_SECRET_ACCESS_KEY], required: true}
  - {name: session_token, env_vars: [AWS_SESSION_TOKEN]}
discovery:
  credentials: [access_key_id, secret_access_key, session_token]
endpoints:
  - host: bedrock-runtime.*.amazonaws.com
    port: 443
    protocol: rest
    enforcement: enforce
    path: /model/**
    access: read-write
    allow_encoded_slash: true  # a model's ARN holds a slash
    credential_signing: sigv4
    signing_service: bedrock
  - host: bedrock.*.amazonaws.com
    port: 443
    protocol: rest
    enforcement: enforce
    path: /inference-profiles*
    rules:
      - allow: {method: GET, path: "/inference-profiles{,/**}"}
    allow_encoded_slash: true
    credential_signing: sigv4
    signing_service: bedrock
  - host: bedrock.*.amazonaws.com
    port: 443
    protocol: rest
    enforcement: enforce
    path: /foundation-models*
    rules:
      - allow: {method: GET, path: "/foundation-models{,/**}"}
    allow_encoded_slash: true
    credential_signing: sigv4
    signing_service: bedrock
nacre:
  config:
    region: {env_vars: [AWS_REGION, AWS_DEFAULT_REGION]}
  environment:
    AWS_DEFAULT_REGION: "{{config.region}}"
    AWS_EC2_METADATA_DISABLED: "true"
    AWS_REGION: "{{config.region}}"
