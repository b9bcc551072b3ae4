"""The trusted side of one sandbox: it decides each connection and request, and holds the keys.

- `boundary` checks what pid 1 reports before any command starts.
- `gate` answers each held `connect`, and `connection` finds out what an allowed one speaks.
- `http1` and `http2` turn either side's bytes into the events of `message`, and back. An
  `exchange` moves one request and its reply between two sides, in any pair of protocols.
- `pipeline` judges a request, runs the middleware `chain` and adds the credential, with the body
  `held` if need be. `replies` takes secrets out of what comes back. Each `step` of a chain is
  `hosted` here, or `remote`.
- `websocket` and `relay` carry what is not a request between two `Leg`s, whose
  library has a few `mends`.
- `upstream` keeps connections that `dial` makes, directly or through a `tunnel`.
- `resident` is the supervisor as a process of its own. It takes `orders` from a gateway, keeps a
  `keyring` across them, and has an `outbox` for events, with a `tally` of them.
- `trust` and `authority` keep the CA under which TLS is terminated.

It opens no path in the sandbox, and trusts no message's size or shape.
"""
