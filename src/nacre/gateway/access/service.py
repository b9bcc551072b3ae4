"""The calls about workspaces and their members."""

from nacre.gateway.rpc import Routes

ROUTES: Routes = {}
