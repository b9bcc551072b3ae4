"""Providers made from the caller's own credentials."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nacre._api import pb
from nacre._cli import output
from nacre._providers.attachment import Host, file_keys, fit, without_host_files
from nacre._providers.catalog import AGENTS
from nacre._providers.load import parse_profile
from nacre._providers.profile import Profile
from nacre._sdk.client import pages
from nacre._sdk.connection import Connection
from nacre._sdk.errors import NacreError


class Found(NamedTuple):
    profile: Profile
    credentials: dict[str, str]
    config: dict[str, str]
    sources: list[str]  # the variables, and the files of logins, which are read where they are

    def __repr__(self) -> str:
        return f"credentials for {self.profile.id}"

    @property
    def lacking(self) -> str:
        """Why this makes no provider, if so."""
        ways = self.profile.credentials
        if self.sources or not ways or self.profile.setup.sign_in == "optional":
            return ""
        variables = " or ".join(name for item in ways for name in item.env_vars)
        login = ", and there is no login" if any(item.stored for item in ways) else ""
        return f"no credential for {self.profile.id} was found: {variables} is not set{login}"

    def required(self) -> "Found":
        if self.lacking:
            raise output.Failure(self.lacking)
        return self


def fetch_profile(connection: Connection, profile_id: str, scope: pb.WorkspaceSelector) -> Profile:
    reply = connection.rpc.GetProfileText(
        pb.GetProfileTextRequest(id=profile_id, workspace_scope=scope)
    )
    profile, _ = parse_profile(reply.profile.text, reply.profile.source)
    return profile._replace(builtin=reply.built_in)


def discover(
    connection: Connection,
    profile: Profile,
    given: Mapping[str, str],
    environ: Mapping[str, str] = os.environ,
) -> Found:
    """What `nacre run` would use. A gateway elsewhere cannot read a login on this machine."""
    if not connection.target.is_local:
        profile = without_host_files(profile)
    wanted = [c for c in profile.credentials if c.name in (profile.discovery or (c.name,))]
    profile = profile._replace(credentials=tuple(wanted))
    config = {
        key: value
        for key, setting in profile.setup.config.items()
        if (value := next(filter(None, map(environ.get, setting.env_vars)), ""))
    }
    found = Found(profile, {}, config | dict(given), [])
    alone = profile._replace(files=(), setup=profile.setup._replace(registry=""))
    host = Host(environ, os.path.expanduser("~"), lambda _: False)
    for item in fit([alone], {profile.id: found.config}, host)[0].credentials:
        if name := next(filter(environ.get, item.env_vars), None):
            found.credentials[name] = environ[name]
            found.sources.append(name)
        elif item.stored and item.read and item.read():
            found.sources.append(f"your login in {item.stored.file}")
    return found


def warn_of_unused(profile: Profile, config: Mapping[str, str]) -> None:
    known = [*profile.setup.config, *file_keys(profile)]
    for key, value in config.items():
        if value and key not in known and not key.endswith("_BASE_URL"):
            has = f"its settings are {', '.join(known)}" if known else "it has no settings"
            output.warn(f"profile {profile.id} makes no use of {key}: {has}")


def ensure_providers(
    connection: Connection, named: Sequence[str], command: Sequence[str], automatic: bool | None
) -> list[str]:
    """The providers of a new sandbox: those named, and that of its agent. All of them exist."""
    agent = AGENTS.get(os.path.basename(command[0])) if command and automatic is not False else None
    if not (named or agent):
        return []
    request = pb.ListProvidersRequest(workspace_scope=connection.scope, page_size=1000)
    listed = pages(connection.rpc.ListProviders, request)
    stored = {each.metadata.name: each for page in listed for each in page.providers}
    names = list(dict.fromkeys(named))
    missing = [_missing(connection, name, automatic) for name in names if name not in stored]
    types = [stored[name].type if name in stored else name for name in names]
    # An agent needs no key of its own if another provider leads it to a model.
    signs_in = bool(agent) or any(found.profile.setup.sign_in for found in missing)
    with_model = signs_in and any(_is_model(connection, each) for each in types)
    for found in missing:
        if not (with_model and found.profile.setup.sign_in):
            found.required()
    for found in missing:
        _create(connection, found)
    if agent and agent not in types:
        names += _for_agent(connection, agent, stored, with_model, automatic)
    return names


def _missing(connection: Connection, name: str, automatic: bool | None) -> Found:
    try:
        profile = fetch_profile(connection, name, connection.scope)
    except NacreError as error:
        if error.code != "NOT_FOUND":
            raise
        fix = "`nacre provider list` shows those that there are"
        raise output.Failure(
            f"provider '{name}' not found, nor a profile of that id\n{fix}"
        ) from None
    if automatic is False:
        fix = f"to store one: nacre provider create --name {name} --type {name} --from-existing"
        raise output.Failure(f"provider '{name}' not found\n{fix}")
    found = discover(connection, profile, {})
    if automatic is None:
        output.confirm(
            f"There is no provider '{name}'. Create it{_from(found)}?", "--auto-providers"
        )
    return found


def _for_agent(
    connection: Connection,
    agent: str,
    stored: Mapping[str, pb.Provider],
    with_model: bool,
    automatic: bool | None,
) -> list[str]:
    fitting = [name for name, provider in stored.items() if provider.type == agent]
    if len(fitting) > 1 and agent not in fitting:
        names = " or ".join(fitting)
        raise output.Failure(f"several providers are of type {agent}: add --provider {names}")
    profile = fetch_profile(connection, agent, connection.scope)
    if fitting:
        name = agent if agent in fitting else fitting[0]
        _reuse(connection, stored[name], profile)
        return [name]
    found = discover(connection, profile, {})
    if found.lacking and not (with_model and found.profile.setup.sign_in):
        output.warn(f"{found.lacking}\n  so the agent starts without a provider")
        return []
    if found.credentials and not (automatic or connection.target.is_local):
        question = f"Store {', '.join(found.credentials)} on gateway '{connection.target.name}'?"
        output.confirm(question, "--auto-providers or --no-auto-providers")
    _create(connection, found)
    return [agent]


def _reuse(connection: Connection, provider: pb.Provider, profile: Profile) -> None:
    """Other sandboxes may be using it, so it is changed only if it has nothing to sign in with."""
    name = provider.metadata.name
    sources = [f"its stored {key}" for key in sorted(provider.credentials)]
    sources = sources or discover(connection, profile, provider.config, {}).sources
    found = discover(connection, profile, {})
    if not sources and found.sources and connection.target.is_local:
        given = pb.Provider(
            metadata=pb.ObjectMeta(name=name), credentials=found.credentials, config=found.config
        )
        request = pb.UpdateProviderRequest(provider=given, workspace_scope=connection.scope)
        connection.rpc.UpdateProvider(request)
        return output.note(f"Updated provider {name}{_from(found)}, and attaching it")
    output.note(f"Attaching provider {name}, with {' and '.join(sources) or 'no key of its own'}")
    if found.sources not in ([], sources):
        fix = f"nacre provider update {name} --from-existing"
        output.note(f"  to replace that with {' and '.join(found.sources)} as it is now: {fix}")


def _is_model(connection: Connection, profile_id: str) -> bool:
    request = pb.GetProviderProfileRequest(id=profile_id, workspace_scope=connection.scope)
    category = connection.rpc.GetProviderProfile(request).profile.category
    return category == pb.PROVIDER_PROFILE_CATEGORY_INFERENCE


def _create(connection: Connection, found: Found) -> None:
    name, scope = found.profile.id, connection.scope
    provider = pb.Provider(
        metadata=pb.ObjectMeta(name=name),
        type=name,
        credentials=found.credentials,
        config=found.config,
        profile_workspace=scope.workspace,
    )
    try:
        connection.rpc.CreateProvider(
            pb.CreateProviderRequest(provider=provider, workspace_scope=scope)
        )
    except NacreError as error:
        request = pb.GetProviderRequest(name=name, workspace_scope=scope)
        raced = error.code == "ALREADY_EXISTS"  # with another command like this one
        if not raced or connection.rpc.GetProvider(request).provider.type != name:
            raise
        output.note(f"Attaching provider {name}")
    else:
        output.note(f"Created provider {name}{_from(found)}, and attaching it")


def _from(found: Found) -> str:
    return f" from {' and '.join(found.sources)}" if found.sources else ""
