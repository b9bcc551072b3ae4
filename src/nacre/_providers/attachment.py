"""Fits profiles to this user: their config values, and the one way in which each agent signs in."""

from collections.abc import Callable, Mapping, Sequence

from nacre._hints import NamedTuple
from nacre._policy.model import Origin, PolicyError, Problem
from nacre._policy.report import quoted, suggest
from nacre._providers.profile import Credential, Profile, Stored
from nacre._providers.slots import SLOT, host_path
from nacre._providers.stored import StoredValue

MAX_CONFIG_CHARS = 4096


class Host(NamedTuple):
    environ: Mapping[str, str]
    home: str
    trusted: Callable[[str], bool]  # whether a path, and each link to it, is out of agents' reach


def attach(profiles: Sequence[Profile], flags: Sequence[str], host: Host) -> list[Profile]:
    """`flags` are the values of `--provider-config`."""
    return fit(profiles, _given_config(profiles, flags), host)


def fit(
    profiles: Sequence[Profile], given: Mapping[str, Mapping[str, str]], host: Host
) -> list[Profile]:
    """`given` has the config values for each profile's id."""
    configured = [_configure(profile, given[profile.id], host) for profile in profiles]
    return [_sign_in(p, configured, host) if p.setup.sign_in else p for p in configured]


def check_sign_in(
    profiles: Sequence[Profile], environ: Mapping[str, str], notes: list[str]
) -> None:
    """Refuse to start an agent that could reach no model, and warn of a login that has run out."""
    for profile in profiles:
        found = [item for item in profile.credentials if _found(item, environ)]
        if profile.setup.sign_in == "required" and not (found or _has_model(profiles)):
            variables = dict.fromkeys(name for c in profile.credentials for name in c.env_vars)
            faults = {
                c.stored.file: f"; {c.stored.file}: {c.read.fault}"
                for c in profile.credentials
                if c.stored and isinstance(c.read, StoredValue)
            }
            message = f"no key or login: {' or '.join(variables)} is not set"
            fix = "export a key" + (", or sign in outside the sandbox first" if faults else "")
            raise PolicyError(Problem(profile.origin, "", message + "".join(faults.values()), fix))
        for item in found:
            in_use = item.stored and not any(map(environ.get, item.env_vars))
            if (
                item.stored
                and in_use
                and isinstance(item.read, StoredValue)
                and item.read.expired()
            ):
                notes.append(
                    f"the login in {item.stored.file} has expired\n"
                    f"  use {profile.display_name} once outside the sandbox, which renews it"
                )


def without_host_files(profile: Profile) -> Profile:
    """The logins and instructions on a machine are only for its own user's sandboxes."""
    setup = profile.setup
    return without_logins(profile)._replace(
        setup=setup._replace(
            config={key: item._replace(stored=None) for key, item in setup.config.items()},
            home=tuple(item for item in setup.home if item.content is not None),
        ),
    )


def without_logins(profile: Profile) -> Profile:
    return profile._replace(credentials=tuple(c._replace(stored=None) for c in profile.credentials))


def _given_config(profiles: Sequence[Profile], flags: Sequence[str]) -> dict[str, dict[str, str]]:
    given: dict[str, dict[str, str]] = {}
    for profile in profiles:
        if profile.id in given:
            message = f"another attached profile has the id {quoted(profile.id)}"
            raise PolicyError(Problem(profile.origin, "", message, "attach only one of the two"))
        given[profile.id] = {}
    known = {profile.id: [*profile.setup.config, *file_keys(profile)] for profile in profiles}
    for flag in flags:
        name, has_value, value = flag.partition("=")
        provider, has_key, key = name.partition(".")
        # The value is not quoted back: a URL may hold a password.
        origin = Origin(f"--provider-config {name if has_value and has_key else ''}".strip())
        if not (has_value and has_key):
            message, fix = (
                "this is not of the form ID.KEY=VALUE",
                "write it as in aws.region=eu-west-1",
            )
        elif provider not in given:
            message, fix = f"{quoted(provider)} is not attached", "attach it with --provider"
        elif key not in known[provider]:
            message = f"provider {provider} has no setting {quoted(key)}"
            fix = suggest(key, known[provider]) if known[provider] else "it has none at all"
        elif key in given[provider]:
            message, fix = "this is given twice", "keep one of the two"
        else:
            given[provider][key] = value
            continue
        raise PolicyError(Problem(origin, "", message, fix))
    return given


def file_keys(profile: Profile) -> list[str]:
    slots = (name for file in profile.files for name in SLOT.findall(file.content))
    return [name.removeprefix("config.") for name in slots]


def _configure(profile: Profile, given: Mapping[str, str], host: Host) -> Profile:
    config = dict(given)

    def locate(stored: Stored) -> Stored:
        return stored._replace(file=host_path(stored.file, config, host.home))

    for key, setting in profile.setup.config.items():
        if key not in config:
            value = next(filter(None, map(host.environ.get, setting.env_vars)), "")
            if not value and setting.stored:
                value = StoredValue(locate(setting.stored))()
            config[key] = value or setting.default
    for key, value in config.items():
        if not value.isprintable() or len(value) > MAX_CONFIG_CHARS:
            message = f"{key} holds a control character, or over {MAX_CONFIG_CHARS} characters"
            raise PolicyError(Problem(profile.origin, "", message, "set it to one line of text"))
    for key in (key for key in file_keys(profile) if not config.get(key)):
        fix = f"pass --provider-config {profile.id}.{key}=VALUE"
        raise PolicyError(Problem(profile.origin, "", f"its files need a value for {key}", fix))
    credentials = tuple(
        item._replace(stored=(at := locate(item.stored)), read=StoredValue(at))
        if item.stored
        else item
        for item in profile.credentials
    )
    profile = profile._replace(config=config, credentials=credentials)
    if profile.setup.registry:
        from nacre._providers.registries import with_registry

        return with_registry(profile, host)
    return profile


def _sign_in(profile: Profile, attached: Sequence[Profile], host: Host) -> Profile:
    """Keep one credential: another provider's if it fits, or else the first that is found.

    Hosts that only the others are for stay closed. With none, and no provider of a model either,
    those of the first are open.
    """
    ways = profile.credentials
    supplied = {item.env_vars[:1] for p in attached for item in p.credentials if item.required}
    chosen = next((item for item in ways if item.env_vars[:1] in supplied), None)
    chosen = chosen or next((item for item in ways if _found(item, host.environ)), None)
    in_use = (chosen,) if chosen else () if _has_model(attached) else ways[:1]
    needed = {name for item in in_use for name in item.hosts}
    closed = {name for item in ways for name in item.hosts} - needed
    return profile._replace(
        credentials=(chosen,) if chosen else ways,
        endpoints=tuple(item for item in profile.endpoints if item.host not in closed),
    )


def _has_model(profiles: Sequence[Profile]) -> bool:
    return any(profile.category == "inference" for profile in profiles)


def _found(credential: Credential, environ: Mapping[str, str]) -> bool:
    in_variable = any(map(environ.get, credential.env_vars))
    return in_variable or bool(credential.read and credential.read())
