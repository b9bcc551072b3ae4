"""The messages of the interceptor protocol, as `nacre.api.pb` has those of the API."""

from google.protobuf.message import Message as Message

from nacre.extensions.descriptors import load

load(globals())
