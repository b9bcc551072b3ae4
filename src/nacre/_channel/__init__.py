"""Messages and streams between Nacre's own processes.

A message is a kind, JSON fields and perhaps open descriptors. A stream is a second channel, or a
byte stream, that travels with a message. The receiver trusts neither size nor shape: every field
is read through a type check, and anything odd is a `ChannelError`, which ends the conversation.
"""
