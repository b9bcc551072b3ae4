"""Who may make which call.

`table` says what each call needs, and `guard` holds every call to it. `workspaces` knows each
workspace and its members, and `service` has the calls about them. `denials` records refusals.
"""
