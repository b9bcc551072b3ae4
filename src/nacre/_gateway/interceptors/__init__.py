"""The operator's services that modify, validate and hear of calls.

config.py     `[[interceptors]]` in the settings
bindings.py   which service is asked about which call, from the settings and its manifest
registry.py   asking them: the order, denials, failures and events
documents.py  a message as JSON without its secrets, and patches to that
forms.py      each call as the OpenShell call that does the same, and back
policies.py   the same for a policy's text
around.py     where a handler meets them
proposals.py  where the advisor meets them, since it also acts with no call
"""
