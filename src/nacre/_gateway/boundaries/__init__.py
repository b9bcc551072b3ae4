"""The most that a sandbox may be given: the gateway's boundary, its workspace's, and its ancestors.

`record` is the stored boundary, and `service` has its calls. `sides` turns a sandbox and a limit
into what the prover compares. `limits` asks for the proofs, and words a refusal.
"""

from nacre._gateway.boundaries.service import ROUTES

__all__ = ["ROUTES"]
