"""Middleware that is a gRPC service. This is loaded with the first request that needs it.

`stage` makes the calls for one policy entry, over a `session` where they are a stream. `headers`
has what a service may see and change. `review` holds a reply back while stages read it.
"""
