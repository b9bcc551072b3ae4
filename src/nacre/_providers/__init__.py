"""Providers: which secrets exist, where they may go, and what stands for them inside.

A *profile* (`profile`, `load`, `catalog`) describes a service and holds no secret. `attachment`
fits one to this user: its config, the way to sign in (`stored`), a package registry (`registries`).
A *key* (`keys`) is one secret with its placeholders and bound endpoints. `inject` puts keys into a
request, and `scrub` takes them out of the reply. `web` is how Nacre itself asks a server.
"""
