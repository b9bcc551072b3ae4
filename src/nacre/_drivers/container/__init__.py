"""The container driver: Docker or Podman, through the API that they share.

    supervisor ══ channel ═══════════════════════════ pid 1 ──▶ the agent
    launcher ── keeper ── engine ── container ──────────┘

Outside, `engine` finds the engine and calls it, `images` gets an image into it, and `settings`
gives the layout's `container` field. The `launcher` forks a keeper, which prepares the host's side
in a `stage`, works out the `plan` of mounts and makes the `request`. In the container, `inside`
calls the keeper once at the `door`, is handed the channel, checks what the engine built, and
becomes pid 1.

On an engine that shares nothing with this machine, `distant` takes the keeper's place. It puts the
files in `volumes`, and uses `attach` to reach the `steward` and the supervisor, each a container.
"""
