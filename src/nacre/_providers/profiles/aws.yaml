id: aws
display_name: AWS
description: Sign requests at the endpoints that a policy binds to this provider
category: other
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
nacre:
  config:
    region: {env_vars: [AWS_REGION, AWS_DEFAULT_REGION]}
  environment:
    AWS_DEFAULT_REGION: "{{config.region}}"
    AWS_EC2_METADATA_DISABLED: "true"
    AWS_REGION: "{{config.region}}"
