"""Classes of IP address and of port, which limit where an allowed host may lead."""

from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network

ALWAYS_BLOCKED = {
    ip_network("127.0.0.0/8"): "loopback",
    ip_network("169.254.0.0/16"): "link-local",  # cloud metadata services live here
    ip_network("0.0.0.0/32"): "unspecified",  # connecting to it reaches loopback
    ip_network("::1/128"): "loopback",
    ip_network("::/128"): "unspecified",
    ip_network("fe80::/10"): "link-local",
}
INTERNAL = (
    ip_network("10.0.0.0/8"),  # private
    ip_network("172.16.0.0/12"),  # private
    ip_network("192.168.0.0/16"),  # private
    ip_network("100.64.0.0/10"),  # carrier-grade NAT and overlay networks
    ip_network("192.0.0.0/24"),  # protocol assignments
    ip_network("192.0.2.0/24"),  # documentation
    ip_network("198.18.0.0/15"),  # benchmarking, and the sandbox's synthetic DNS answers
    ip_network("198.51.100.0/24"),  # documentation
    ip_network("203.0.113.0/24"),  # documentation
    ip_network("255.255.255.255/32"),  # broadcast
    ip_network("fc00::/7"),  # unique local
)
CONTROL_PLANE_PORTS = {
    2379: "etcd",
    2380: "etcd",
    6443: "the Kubernetes API",
    10250: "the kubelet",
    10255: "the kubelet",
}
HOST_LOOPBACK = (ip_address("127.0.0.1"), ip_address("::1"))
_NAT64 = ip_network("64:ff9b::/96")


def parse_address(text: str) -> Address | None:
    """An IPv4-mapped address comes back as the IPv4 address."""
    try:
        address = ip_address(text)
    except ValueError:
        return None
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address


def reached(address: Address) -> Address:
    """Where packets end up: a NAT64 gateway passes them to the embedded IPv4 address."""
    return IPv4Address(address.packed[-4:]) if address in _NAT64 else address


def always_blocked(address: Address) -> str:
    """The kind of address, if no rule can allow it."""
    address = reached(address)
    return next((kind for network, kind in ALWAYS_BLOCKED.items() if address in network), "")


def is_internal(address: Address) -> bool:
    address = reached(address)
    return any(address in network for network in INTERNAL)


def allowed_network(entry: str) -> Network:
    """An `allowed_ips` entry. Raises ValueError, saying what is wrong with it."""
    try:
        network = ip_network(entry, strict=False)
    except ValueError:
        raise ValueError("is not an IP address or a CIDR range") from None
    first = network.network_address
    if isinstance(first, IPv6Address) and first.ipv4_mapped:
        network = IPv4Network((first.ipv4_mapped, network.prefixlen - 96))
    for blocked, kind in ALWAYS_BLOCKED.items():
        if blocked.version == network.version and (
            blocked.network_address in network or network.network_address in blocked
        ):
            raise ValueError(f"overlaps {blocked} ({kind}), which is always blocked")
    return network
