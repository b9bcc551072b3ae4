"""Runs interceptors around a handler."""

from typing import Any

from nacre.gateway.access.guard import guarded
from nacre.gateway.errors import Denied
from nacre.gateway.interceptors.bindings import INTERCEPTABLE
from nacre.gateway.interceptors.forms import FORMS, Create, Form, form_of, parsed
from nacre.gateway.interceptors.registry import Denial, Unseen, principal_of
from nacre.gateway.rpc import Call, Handler


def intercepted(name: str, handler: Handler) -> Handler:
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
