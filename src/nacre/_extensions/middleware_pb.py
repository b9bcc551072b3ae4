"""The messages of the middleware protocol, as `nacre._api.pb` has those of the API."""

from google.protobuf.message import Message as Message

from nacre._extensions.descriptors import load

load(globals())
