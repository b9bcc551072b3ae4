"""Every message, enum and enum value of the API, by its short name. The types are in `pb.pyi`.

They live in a pool of their own. That includes `Timestamp`, `Duration` and `Struct`: take them
from here.
"""

from google.protobuf.message import Message as Message

from nacre._extensions.descriptors import load

load(globals())
