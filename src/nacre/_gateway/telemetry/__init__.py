"""OpenTelemetry: the gateway's traces, all events, and agents' traces, sent to one collector.

`exports` is all that the rest of the gateway sees, and loads the others only if `config` names a
collector. `spans` times calls and sandboxes' steps, `otlp` words them and events, `stamp` marks an
agent's traces as its own, and `collector` sends.
"""
