"""The Kubernetes driver. A run is two pods, which outlive the gateway and never call it.

    gateway ══ mTLS ══ porter ══ mTLS, through a Service ══ steward ── pid 1 ──▶ the agent
                       supervisor                           └───── the workload's pod ─────┘

In the gateway, `pods` has the `objects` made through the `api`, with `keys` for the run. Each link
is a `wire`. In the workload's pod, one init container has the `steward` supply pid 1, and another,
the `seed`, looks at the image. `inside` then becomes pid 1. The `porter` is the supervisor's pod.
Each pod tries the other's `canary` before pid 1 gets its orders.
"""
