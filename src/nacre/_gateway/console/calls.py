"""The API's handlers, called by name, so that the console can do only what its user could."""

import asyncio
from typing import Any, NamedTuple

from google.protobuf.json_format import MessageToDict

from nacre._api import pb
from nacre._api.methods import METHODS
from nacre._gateway.routes import ROUTES
from nacre._gateway.rpc import Call

Json = dict[str, Any]


class Visit(NamedTuple):
    call: Call
    workspace: str  # that the page shows

    def begin(self, method: str, /, **fields: Any) -> Any:
        """The handler's coroutine, or its stream of replies. The workspace is filled in."""
        fields["workspace_scope"] = pb.WorkspaceSelector(workspace=self.workspace)
        return ROUTES[method](self.call, METHODS[method].request(**fields))

    async def invoke(self, method: str, /, **fields: Any) -> Any:
        """A browser that leaves must not stop a change between its commit and its effect."""
        return await asyncio.shield(self.call.gateway.spawn(self.begin(method, **fields)))

    async def every(self, method: str, items: str, /, **fields: Any) -> list[Any]:
        """All the pages of a list."""
        found, token = [], ""
        while True:
            page = await self.invoke(method, page_size=1000, page_token=token, **fields)
            found += getattr(page, items)
            if not (token := page.next_page_token):
                return found


def plain(message: pb.Message) -> Json:
    return MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )
