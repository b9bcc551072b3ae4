id: aws-s3
display_name: Amazon S3
description: List, read and write objects, without the DELETE method
category: data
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
  - host: "s3.amazonaws.com"
    port: 443
    protocol: rest
    enforcement: enforce
    access: read-write
    allow_encoded_slash: true
    credential_signing: sigv4
    signing_service: s3
  - host: "*.s3.amazonaws.com"
    port: 443
    protocol: rest
    enforcement: enforce
    access: read-write
    allow_encoded_slash: true
    credential_signing: sigv4
    signing_service: s3
  - host: "s3.*.amazonaws.com"
    port: 443
    protocol: rest
    enforcement: enforce
    access: read-write
    allow_encoded_slash: true
    credential_signing: sigv4
    signing_service: s3
  - host: "*.s3.*.amazonaws.com"
    port: 443
    protocol: rest
    enforcement: enforce
    access: read-write
    allow_encoded_slash: true
    credential_signing: sigv4
    signing_service: s3
  - host: "s3.dualstack.*.amazonaws.com"
    port: 443
    protocol: rest
    enforcement: enforce
    access: read-write
    allow_encoded_slash: true
    credential_signing: sigv4
    signing_service: s3
  - host: "*.s3.dualstack.*.amazonaws.com"
    port: 443
    protocol: rest
    enforcement: enforce
    access: read-write
    allow_encoded_slash: true
    credential_signing: sigv4
    signing_service: s3
nacre:
  config:
    region: {env_vars: [AWS_REGION, AWS_DEFAULT_REGION]}
  environment:
    AWS_DEFAULT_REGION: "{{config.region}}"
    AWS_EC2_METADATA_DISABLED: "true"
    AWS_REGION: "{{config.region}}"
