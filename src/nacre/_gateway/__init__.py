"""The gateway: one process that keeps what outlives a command, and serves it over gRPC.

`serve` runs it, `state.Gateway` is what its parts share, and `rpc` turns their handlers into
services. `store` keeps the records, and `runtime` the processes. Sandboxes outlive the gateway, so
every step is recorded before it is taken, and can be taken again.
"""
