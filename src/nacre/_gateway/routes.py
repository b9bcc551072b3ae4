"""Every call that the gateway serves. Any other is answered UNIMPLEMENTED."""

from nacre._gateway import about, boundaries, templates
from nacre._gateway.access import service as workspaces
from nacre._gateway.access.guard import guarded
from nacre._gateway.advisor import service as advisor
from nacre._gateway.console import service as console
from nacre._gateway.events import service as events
from nacre._gateway.interceptors.around import intercepted
from nacre._gateway.policies import openshell as config
from nacre._gateway.policies import service as policies
from nacre._gateway.providers import service as providers
from nacre._gateway.rpc import Routes
from nacre._gateway.sandboxes import processes, service, transfers, watch
from nacre._gateway.telemetry.spans import traced

_HANDLERS: Routes = {
    **workspaces.ROUTES,
    **about.ROUTES,
    **templates.ROUTES,
    **service.ROUTES,
    **processes.ROUTES,
    **transfers.ROUTES,
    **watch.ROUTES,
    **policies.ROUTES,
    **config.ROUTES,
    **events.ROUTES,
    **providers.ROUTES,
    **console.ROUTES,
    **advisor.ROUTES,
    **boundaries.ROUTES,
}

ROUTES: Routes = {
    name: traced(name, guarded(name, intercepted(name, handler)))
    for name, handler in _HANDLERS.items()
}
