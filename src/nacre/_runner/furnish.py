"""What attached profiles put in a sandbox: variables, files, and the user's own instructions.

The kept home is the agent's, so nothing here opens it. Its entries are steps for the driver, which
follows no link and moves aside whatever is in the way.
"""

import os
from collections.abc import Iterator, Mapping, Sequence

from nacre._drivers.spec import RUNTIME_FOLDER
from nacre._hints import NamedTuple
from nacre._policy.model import Origin, PathGrant
from nacre._providers.keys import Key, with_placeholders
from nacre._providers.profile import HomeFile, Profile
from nacre._providers.slots import config_slots, fill, host_path
from nacre._workspace.paths import WorkspaceError, resolve
from nacre._workspace.places import Places
from nacre._workspace.shares import secrets_in, shared_paths
from nacre._workspace.view import Mount, View


class Share(NamedTuple):
    path: str  # where the agent looks, in its home
    grants: list[PathGrant]  # what it is to find there, then what links in that lead to


class Furnished(NamedTuple):
    view: View
    texts: dict[str, str]  # name in the runtime folder: content
    env: dict[str, str]


def find_shares(
    profiles: Sequence[Profile], places: Places, writable: Sequence[str]
) -> list[Share]:
    shares: dict[str, Share] = {}
    for profile in profiles:
        for file in (file for file in profile.setup.home if file.content is None):
            source = host_path(file.source or f"~/{file.path}", profile.config, places.home)
            if paths := source and shared_paths(source, writable):
                origin = Origin(f"provider {profile.id}: your instructions and skills")
                grants = [PathGrant(path, False, origin) for path in paths]
                shares.setdefault(file.path, Share(file.path, grants))
    return list(shares.values())


def with_arguments(command: Sequence[str], profiles: Sequence[Profile]) -> list[str]:
    name = os.path.basename(command[0])
    first = [word for profile in profiles for word in profile.setup.commands.get(name, ())]
    return [command[0], *first, *command[1:]]


def furnish(
    view: View,
    profiles: Sequence[Profile],
    shares: Sequence[Share],
    keys: Sequence[Key],
    cwd: str,
    notes: list[str],
) -> Furnished:
    _check_logins_outside(view, keys)
    texts, env = {}, {}
    links = [Mount("link", f"{view.home}/{share.path}", share.grants[0].path) for share in shares]
    entries = {link.path: link for link in links}
    for profile in profiles:
        folder = f"providers/{profile.id}"
        values = _slots(profile, keys, cwd)
        for name, template in profile.setup.environment.items():
            if value := fill(template, values):
                env[name] = value
        for file in profile.files:
            name = f"{folder}/files/{file.path.lstrip('/')}"
            texts[name] = fill(file.content, values) or ""
            if file.env_var:
                env[file.env_var] = f"{RUNTIME_FOLDER}/{name}"
        for item, text in _home_texts(profile, values):
            path, name = f"{view.home}/{item.path}", f"{folder}/home/{item.path}"
            if item.writable:  # made if it is missing, and from then on the agent's
                entries.setdefault(path, Mount("text", path, text, True))
            else:
                texts.setdefault(name, text)
                entries.setdefault(path, Mount("link", path, f"{RUNTIME_FOLDER}/{name}"))
    steps = [step for step in entries.values() if _in_own_home(view, step.path)]
    hidden = _hidden(view, shares, keys, notes)
    view = view._replace(mounts=(*view.mounts, *steps), hidden=(*view.hidden, *hidden))
    return Furnished(view, texts, env)


def _slots(profile: Profile, keys: Sequence[Key], cwd: str) -> dict[str, str]:
    config = {key: with_placeholders(value, keys) for key, value in profile.config.items()}
    values = {"workdir": cwd, **config_slots(config)}
    for credential in profile.credentials:
        for key in keys:
            if key.endpoints and key.credential.env_vars[:1] == credential.env_vars[:1]:
                values[f"credential.{credential.name}"] = key.placeholder
    return values


def _home_texts(profile: Profile, values: Mapping[str, str]) -> Iterator[tuple[HomeFile, str]]:
    """Slots stand between double quotes. These escapes mean the same in JSON, TOML and YAML."""
    escapes = {code: f"\\u{code:04x}" for code in (*range(32), 127, ord('"'), ord("\\"))}
    escaped = {name: value.translate(escapes) for name, value in values.items()}
    for item in profile.setup.home:
        if item.content is not None and (text := fill(item.content, escaped)) is not None:
            yield item, text


def _in_own_home(view: View, path: str) -> bool:
    holder = view.holder(path)
    if holder is None or holder.from_host:
        return False
    return holder.path == view.home or (holder.kind == "image" and holder.writable)


def _hidden(
    view: View, shares: Sequence[Share], keys: Sequence[Key], notes: list[str]
) -> list[str]:
    secrets = [form for key in keys for form in key.forms]
    writable = [mount.path for mount in view.mounts if mount.from_host and mount.writable]
    roots = {resolve(grant.path).real for share in shares for grant in share.grants}
    hidden = sorted({path for root in roots for path in secrets_in(root, secrets, writable)})
    notes += [
        f"{path} may hold a secret, so it is hidden"
        for path in hidden
        if not path.endswith("/.git")
    ]
    return hidden


def _check_logins_outside(view: View, keys: Sequence[Key]) -> None:
    """Hiding would not do: a client renews its login by renaming a new file over the mask."""
    for key in keys:
        if stored := key.credential.stored:
            found = resolve(stored.file)
            if view.shows(found.real) or any(map(view.can_write, found.links)):
                raise WorkspaceError(
                    f"provider {key.provider}: the login in {stored.file} is in a granted folder, "
                    "where the agent could read it\n"
                    "  grant less, or export a key for the provider to use instead"
                )
