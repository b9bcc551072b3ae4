"""Stored providers and profiles, and the refresh of their credentials.

`records` is what is stored, and `values` checks what goes into it. `catalog` finds a profile.
`keeper` gives sandboxes their providers, and carries each change to them. `renewal` decides when
a token is renewed, and `minting` asks its issuer. The calls are in `service`, `attachments`,
`profiles` and `refresh`.
"""
