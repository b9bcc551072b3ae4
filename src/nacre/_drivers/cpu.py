"""A limit in thousandths of a core, as a cgroup takes it. pid 1 loads this, and not `limits`."""

PERIOD = 100_000  # microseconds over which CPU time is counted: the kernel's default


def quota(thousandths: int) -> int:
    """Microseconds in each period."""
    return thousandths * PERIOD // 1000
