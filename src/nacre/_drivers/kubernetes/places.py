"""Where things are in the pods, as those who make them and those who run in them must agree."""

WORKLOAD_PORT, SUPERVISOR_PORT, CANARY_PORT = 5500, 5501, 5502
ADDRESS_VARIABLE = "POD_IP"
KEYS = "/keys"  # a Secret's files, in no container of the workload's image

# Below the runtime folder, which is a volume.
DRIVER = "/.nacre/.driver"
BUNDLE = f"{DRIVER}/python"
FACTS = f"{DRIVER}/image.json"
KEPT = f"{DRIVER}/kept"  # the claim, for the seed
DOOR = f"{DRIVER}/door"  # a volume in memory, so that a socket works in a virtual machine too
SOCKET = f"{DOOR}/socket"

# Files of the runtime folder that are shown in place of the image's. They are mounted while empty.
COVERS = {
    "/etc/passwd": "passwd",
    "/etc/group": "group",
    "/etc/hosts": "hosts",
    "/etc/nsswitch.conf": "nsswitch.conf",
    "/etc/ssl/certs/ca-certificates.crt": "ca-bundle.pem",
    "/etc/pki/tls/certs/ca-bundle.crt": "ca-bundle.pem",
    "/etc/ssl/certs/java/cacerts": "cacerts.p12",
    "/etc/pki/java/cacerts": "cacerts.p12",
}


def kept_name(path: str) -> str:
    """Of a writable path's copy in the claim. None is within another, whatever a policy says."""
    return path[1:].replace("%", "%25").replace("/", "%2F")
