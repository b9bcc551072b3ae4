"""Runs interceptors around a handler."""

import contextlib
from collections.abc import AsyncIterator
from typing import Any

from nacre._api import pb
from nacre._gateway.access.guard import guarded
from nacre._gateway.errors import Denied
from nacre._gateway.interceptors.bindings import INTERCEPTABLE
from nacre._gateway.interceptors.forms import FORMS, Create, Form, form_of, parsed
from nacre._gateway.interceptors.registry import Denial, Unseen, principal_of
from nacre._gateway.rpc import Call, Handler


def intercepted(name: str, handler: Handler) -> Handler:
    if name == "FetchImage":
        return _as_its_launch(handler)
    if name not in FORMS and name not in INTERCEPTABLE:
        return handler
    guard = guarded(name, handler)

    async def checked_again(call: Call, request: Any) -> Any:
        """A patch can name what its caller could not."""
        try:
            return await guard(call, request)
        except Denied as error:  # recorded by now, so the guard outside need not
            note = "an interceptor had changed the request, which need not be the cause"
            raise Denial(f"{error}\n  {note}") from None

    async def governed(call: Call, asked: Form) -> Any:
        interceptors, who = call.gateway.interceptors, principal_of(call.caller)
        form = await interceptors.before(asked, who)
        reply = await (handler if form is asked else checked_again)(call, form.request)
        await interceptors.after(form, reply, who)
        return reply

    async def handle(call: Call, request: Any) -> Any:
        gateway = call.gateway
        if not gateway.config.interceptors or getattr(request, "dry_run", False):
            return await handler(call, request)
        form = form_of(gateway, name, request)
        try:
            return await governed(call, form)
        except Unseen as found:
            assert isinstance(form, Create)
            request = form.under(found.policy, await parsed(gateway, found.policy))
        return await governed(call, form_of(gateway, name, request))

    return handle


def _as_its_launch(fetch: Handler) -> Handler:
    """Fetches what the launch would, or refuses as it would. Nothing is committed."""
    guard = guarded("FetchImage", fetch)

    async def handle(call: Call, request: pb.FetchImageRequest) -> AsyncIterator[pb.ImageProgress]:
        gateway, create, handler = call.gateway, request.launch.create, fetch
        chosen = create.spec.template.image or create.workload_template  # or it is the operator's
        if chosen and gateway.config.interceptors:
            asked = form_of(gateway, "LaunchSandbox", request.launch)
            form = await gateway.interceptors.before(asked, principal_of(call.caller))
            if form is not asked:
                handler = guard
                request = pb.FetchImageRequest(launch=form.request, pull=request.pull)
        async with contextlib.aclosing(handler(call, request)) as progress:
            async for news in progress:
                yield news

    return handle
