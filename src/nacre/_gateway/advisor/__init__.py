"""Proposed rules: taking, checking and deciding them. An agent can ask, and never approve.

rules.py    what a proposal may say, and how its rule is fitted beside the policy's own
records.py  what is stored, and its message
checks.py   the risk check, and the token that stands for all that it depended on
inbox.py    one sandbox's proposals: filing, checking, deciding and waiting
drafts.py   proposals made from denials, and requests that are held for one
local.py    the routes of http://policy.local
desk.py     what the rest of the gateway calls
service.py  the reviewer's calls

No proof runs under the gateway's lock. Its inputs are read there, and compared there afterwards.
"""
