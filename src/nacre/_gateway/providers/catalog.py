"""Finds a profile: the workspace's, else the platform's, else the one that is built in."""

import asyncio
from functools import cache, lru_cache
from typing import NamedTuple

from nacre._gateway.errors import NotFound
from nacre._gateway.providers.records import PLATFORM, ProfileRecord, ProviderRecord
from nacre._gateway.store import View
from nacre._policy.report import quoted, suggest
from nacre._providers.catalog import builtin_ids, find_profile
from nacre._providers.load import parse_profile
from nacre._providers.profile import Profile


class Entry(NamedTuple):
    profile: Profile
    record: ProfileRecord | None  # none if it is built in


async def record_of(view: View, workspace: str, profile_id: str) -> ProfileRecord | None:
    own = await view.get(ProfileRecord, workspace, profile_id)
    return own or await view.get(ProfileRecord, PLATFORM, profile_id)


async def find(view: View, workspace: str, profile_id: str) -> Entry:
    if record := await record_of(view, workspace, profile_id):
        return Entry(await asyncio.to_thread(_parsed, record.text, record.name), record)
    if profile_id in builtin_ids():
        return Entry(_built_in(profile_id), None)
    fix = suggest(profile_id, await ids(view, workspace))
    fix = fix if fix.endswith("?") else "`nacre profile list` shows those that there are"
    raise NotFound(f"profile {quoted(profile_id)} not found\n  {fix}")


async def of_provider(view: View, provider: ProviderRecord) -> Entry:
    return await find(view, provider.profile_workspace, provider.profile)


async def ids(view: View, workspace: str) -> list[str]:
    stored = [*await view.all(ProfileRecord, workspace), *await view.all(ProfileRecord, PLATFORM)]
    return sorted({*builtin_ids(), *(record.name for record in stored)})


async def providers_of(view: View, record: ProfileRecord) -> list[ProviderRecord]:
    """Those for which the search ends at this record."""
    return [
        provider
        for provider in await view.all(ProviderRecord, None)
        if provider.profile == record.name
        and (found := await record_of(view, provider.profile_workspace, record.name))
        and found.id == record.id
    ]


@lru_cache(256)
def _parsed(text: str, profile_id: str) -> Profile:
    return parse_profile(text, f"profile {profile_id}")[0]


@cache
def _built_in(profile_id: str) -> Profile:
    return find_profile(profile_id)[0]
