"""Nacre runs a program under a policy it cannot change, with keys it never holds.

Of its modules, only `sdk` and `middleware` are public.
"""

__version__ = "0.1.0"
