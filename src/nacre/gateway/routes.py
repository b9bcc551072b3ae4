"""Every call that the gateway serves. Any other is answered UNIMPLEMENTED."""

from nacre.gateway import about, boundaries, templates
from nacre.gateway.access import service as workspaces
from nacre.gateway.access.guard import guarded
from nacre.gateway.advisor import service as advisor
from nacre.gateway.console import service as console
from nacre.gateway.events import service as events
from nacre.gateway.interceptors.around import intercepted
from nacre.gateway.policies import openshell as config
from nacre.gateway.policies import service as policies
from nacre.gateway.providers import service as providers
from nacre.gateway.rpc import Routes
from nacre.gateway.sandboxes import processes, service, transfers, watch
from nacre.gateway.telemetry.spans import traced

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
