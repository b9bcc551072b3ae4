"""Every call of the API, by its name, which no two services share."""

from typing import NamedTuple

from google.protobuf.descriptor import MethodDescriptor

from nacre._api import pb

MAX_MESSAGE_BYTES = 16 << 20
CHUNK_BYTES = 256 << 10  # the most that a sender puts in one message of a stream


class Method(NamedTuple):
    descriptor: MethodDescriptor

    @property
    def service(self) -> str:
        return str(self.descriptor.containing_service.full_name)

    @property
    def path(self) -> str:
        return f"/{self.service}/{self.descriptor.name}"

    @property
    def request(self) -> type[pb.Message]:
        return _message(self.descriptor.input_type.name)

    @property
    def response(self) -> type[pb.Message]:
        return _message(self.descriptor.output_type.name)

    @property
    def kind(self) -> str:
        """As gRPC spells it: `unary_unary`, `unary_stream`, `stream_unary` or `stream_stream`."""
        sides = (self.descriptor.client_streaming, self.descriptor.server_streaming)
        return "_".join("stream" if streams else "unary" for streams in sides)


def _message(name: str) -> type[pb.Message]:
    found: type[pb.Message] = getattr(pb, name)
    return found


METHODS = {
    method.name: Method(method)
    for file in pb.FILES
    for service in pb.POOL.FindFileByName(file).services_by_name.values()
    for method in service.methods
}
