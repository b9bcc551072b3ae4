"""Sandboxes as the gateway keeps them.

`record` is what is stored. A `life` moves one sandbox from phase to phase, in tasks that are its
`work`, and `fleet` holds them all. `service`, `watch`, `processes` and `transfers` are the calls;
`spec` checks their requests. `creation` makes a record from a request, and `messages` a reply from
a record. `family` relates subagents to their parents, and `quarantine` holds and releases a whole
family.
"""
