"""Callers who show a token of an OpenID provider.

`config` is all that a gateway without `[oidc]` loads. `keys` keeps the provider's public keys,
`tokens` turns a token into a caller, and `door` asks for one before a call is read.
"""
