"""The native driver: namespaces, made by an ordinary user or by root.

Outside, `process` starts the launcher, `layout` turns a spec into steps and `diagnose` explains a
refusal. In the launcher, `identity`, `network` and `rootfs` (on `mounts`) carry the steps out.
`cgroups` sets limits, and its `keeper` removes them.
"""
