"""The event log: a chain of OCSF records for each sandbox, and one for the gateway itself.

chain.py    rows, the keyed links between them, trimming and verifying
intake.py   supervisors' events, several batches to a commit
log.py      what the rest of the gateway calls: store, emit, read, follow
service.py  the calls
"""
