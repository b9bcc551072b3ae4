id: github-write
display_name: GitHub, with push and pull requests
description: Read, fetch and push; open, update, comment on and review pull requests
category: source_control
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
    allow_encoded_slash: true  # branch and label names may hold a slash
    rules:
      - allow: {method: GET, path: "/**"}
      - allow: {method: OPTIONS, path: "/**"}
      # Pull requests. Merging is PUT .../merge, which is left out.
      - allow: {method: POST, path: "/repos/*/*/pulls"}
      - allow: {method: PATCH, path: "/repos/*/*/pulls/*"}
      - allow: {method: POST, path: "/repos/*/*/pulls/*/requested_reviewers"}
      # Reviews, and comments on lines.
      - allow: {method: POST, path: "/repos/*/*/pulls/*/reviews"}
      - allow: {method: PUT, path: "/repos/*/*/pulls/*/reviews/*"}
      - allow: {method: POST, path: "/repos/*/*/pulls/*/reviews/*/events"}
      - allow: {method: POST, path: "/repos/*/*/pulls/*/comments"}
      - allow: {method: POST, path: "/repos/*/*/pulls/*/comments/*/replies"}
      - allow: {method: PATCH, path: "/repos/*/*/pulls/comments/*"}
      # The conversation of a pull request is that of an issue, so issues can be commented on too.
      - allow: {method: POST, path: "/repos/*/*/issues/*/comments"}
      - allow: {method: PATCH, path: "/repos/*/*/issues/comments/*"}
    deny_rules:
      # No write above needs %2F, and with it one * could stand for several segments.
      - {method: POST, path: "/**/*%2F*{,/**}"}
      - {method: PUT, path: "/**/*%2F*{,/**}"}
      - {method: PATCH, path: "/**/*%2F*{,/**}"}
  - host: api.github.com
    port: 443
    path: /graphql
    protocol: graphql
    enforcement: enforce
    rules:
      - allow: {operation_type: query}
      - allow:
          operation_type: mutation
          fields:
            - createPullRequest
            - updatePullRequest
            - closePullRequest
            - reopenPullRequest
            - markPullRequestReadyForReview
            - convertPullRequestToDraft
            - requestReviews
            - addPullRequestReview
            - updatePullRequestReview
            - submitPullRequestReview
            - addPullRequestReviewComment
            - updatePullRequestReviewComment
            - addPullRequestReviewThread
            - addPullRequestReviewThreadReply
            - addComment
            - updateIssueComment
  - host: github.com
    port: 443
    protocol: rest
    enforcement: enforce
    rules:
      - allow: {method: GET, path: "/**"}
      - allow: {method: OPTIONS, path: "/**"}
      - allow: {method: POST, path: "/**/git-upload-pack"}  # clone and fetch
      - allow: {method: POST, path: "/**/git-receive-pack"}  # push
binaries: [/usr/bin/gh, /usr/local/bin/gh, /usr/bin/git, /usr/local/bin/git]
