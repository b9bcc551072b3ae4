"""Changes that wait for review: what an agent wrote to the layer over its work folder.

`layer` keeps a work folder's layer in Nacre's state, and locks it. `baseline` remembers the host's
files as the agent found them. `scan` compares layer, baseline and host, `risks` flags what would
run on the host, `report` and `hunks` show the result, and `apply` writes it.

The layer is hostile, and the work folder may be changing. So both are reached through `tree`, one
name at a time and never through a link, and no other program is run on either.
"""
