"""A driver places a sandbox, wires the channel to its pid 1 and builds the fence. Nothing else.

`table` lists them. `kubernetes` describes itself. Each other is a package with a `launcher`, whose
`run(channel)` gets a process of its own, with no secret and no environment:

    ← layout: a `Spec` as `native.layout` words it, and what `table.more_layout` adds
    → failed(errno, detail), with nothing left behind; or else
    for a run          pid 1 takes the channel over, and says `ready`. It ends when that drops.
    with `tokens`      built(pidfd). pid 1 is a `Resident` on the listener that came with the
                       layout. Killing the pidfd's process ends the sandbox.
    and `elsewhere`    a second listener came too. Each channel that it accepts is carried to a new
                       `outpost` beside the sandbox, which runs `nacre._supervisor.elsewhere`.

The fence: no way out but the channel, only the view's files, no capabilities, and the spec's limits
or a note that says which is not in force. When the launcher and pid 1 have ended, only the spec's
kept folders are left. Whatever pid 1 reports, the supervisor checks before any command starts.
"""
