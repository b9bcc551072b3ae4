"""What the gateway and its clients share: the messages and calls of `proto/`, conversions between
them and Nacre's own values, and where the per-user gateway listens.
"""
