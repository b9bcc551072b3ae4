"""Nacre among other sandboxes: `contestants` starts each, and `race` has them all take turns.

The two `in_*` programs use the sandboxes that are libraries. `scripts/peers` installs those.
"""
