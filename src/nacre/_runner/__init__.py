"""Wires a supervisor to its sandbox, with the command line as the source of its settings.

`compose` makes the effective policy. `assemble` turns one into a spec, with `accounts`, `furnish`
and `environment`, and `prepare` adds the supervisor's keys.
`run` has the sandbox built, and `oversee` takes it from there. `attach` makes it feel like running
the command, with `streams` and `terminal`.
`fittings` adds what only some runs have, such as `review` and `publish`.
`doctor` runs `probe` inside.
"""
