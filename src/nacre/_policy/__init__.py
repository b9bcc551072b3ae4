"""What a policy means: load, lint, compose, match and decide. No I/O but reading a file.

Nothing is imported here, because a run with no policy file must not pay for the YAML parser.
"""
