"""pid 1 of a sandbox. It confines, reports and obeys; it never decides.

`init` is the entry point and event loop. `landlock`, `seccomp` and `privileges` confine,
`commands` starts programs, `connects` holds each `connect` for the supervisor's verdict,
`callers` finds out who is asking, `dns` names the addresses, and `dial` reaches a server inside.
`setgid` changes a folder's mode for a caller. A driver builds the namespaces or the container
first; in a container, pid 1 is `unprivileged`. Each channel is a `peer`, which never blocks.

A gateway's sandbox is `resident`: supervisors and gateways attach to it and leave. It keeps a
`console` for each command, with the main one's `replay`, runs each `transfer`, and freezes or ends
its `processes`.

Everything is imported before the root changes, since a later import would run the sandbox's own
files. Imports are most of a cold start, hence `_socket` and no `typing`.
"""
