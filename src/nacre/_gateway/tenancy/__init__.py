"""What other people may have of the gateway's host, and how much a workspace may take.

A guest is any caller but the gateway's own user. `keeper` knows which sandboxes a guest has had a
hand in, `host` judges a plan by the allow-list, and `quotas` counts. The view is judged again where
it is built (`workspace.view`), and each address where it is dialled (`_outbound`).
"""
