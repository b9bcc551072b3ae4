"""Policies that change while sandboxes run.

history.py     what is stored: numbered revisions, of each sandbox's policy and of the global one
revisions.py   which policy applies, and what a new revision may not change
changes.py     setting, editing and deleting, from the check to the push
operations.py  the API's merge operations, as edits
service.py     Nacre's calls, in which a policy is text
openshell.py   OpenShell's calls, in which it is a message
"""
