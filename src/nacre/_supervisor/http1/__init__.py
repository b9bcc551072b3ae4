"""HTTP/1.1. Each message is parsed and written anew, so no framing passes through unread.

`reader` turns bytes into events and `writer` events into bytes. `server` faces the agent, and
`client` the upstream, each with one exchange at a time.
"""
