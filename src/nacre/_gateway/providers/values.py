"""Checks a provider's secrets and config on their way in, and hides them on their way out."""

import re
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from nacre._api import pb
from nacre._gateway import wire
from nacre._gateway.cipher import Cipher
from nacre._gateway.errors import FailedPrecondition, Invalid
from nacre._gateway.providers.records import ProviderRecord
from nacre._gateway.sandboxes.record import sealed, unsealed
from nacre._policy.report import quoted
from nacre._providers.attachment import MAX_CONFIG_CHARS, file_keys
from nacre._providers.keys import NEVER_INSIDE, is_clean, safe_name
from nacre._providers.profile import Credential, Profile, renewed_with

REDACTED = "REDACTED"
MAX_SECRET_BYTES = 64 << 10
_MAX_SETTINGS = 128
_LAST_MILLISECOND = 253_402_300_799_999  # of the year 9999


def credential_for(profile: Profile, key: str) -> Credential:
    for credential in profile.credentials:
        if key in credential.env_vars:
            return credential
    known = ", ".join(name for item in profile.credentials for name in item.env_vars)
    raise Invalid(
        f"profile {profile.id} has no credential {safe_name(key)}: "
        + (f"its keys are {known}" if known else "it has none")
    )


def secrets_of(cipher: Cipher, record: ProviderRecord) -> dict[str, str]:
    return unsealed(cipher, record.secrets, record.owner("secrets"))


def config_of(cipher: Cipher, record: ProviderRecord) -> dict[str, str]:
    return unsealed(cipher, record.config, record.owner("config"))


def with_secrets(
    cipher: Cipher, record: ProviderRecord, profile: Profile, given: Mapping[str, str]
) -> ProviderRecord:
    """A value replaces those under its aliases, and their expiry. An empty one only removes."""
    secrets = secrets_of(cipher, record)
    stale: set[str] = set()
    for key, value in given.items():
        aliases = credential_for(profile, key).env_vars if value or key not in secrets else (key,)
        if value and any(given.get(alias, value) not in ("", value) for alias in aliases):
            raise Invalid(f"{' and '.join(aliases)} name one credential: give only one of them")
        if len(value.encode()) > MAX_SECRET_BYTES:
            raise Invalid(f"{key} is over {MAX_SECRET_BYTES >> 10} KiB")
        if not is_clean(value) and key not in NEVER_INSIDE:
            raise Invalid(
                f"{key} holds a line break, a control character or white space at an end: "
                "give the secret alone"
            )
        stale.update(aliases)
    secrets = {key: value for key, value in secrets.items() if key not in stale}
    secrets |= {key: value for key, value in given.items() if value}
    return replace(
        record,
        secrets=sealed(cipher, secrets, record.owner("secrets")),
        keys=tuple(sorted(secrets)),
        expires={key: time for key, time in record.expires.items() if key not in stale},
    )


def with_expiry(
    record: ProviderRecord, times: Mapping[str, pb.Timestamp], cleared: Iterable[str] = ()
) -> ProviderRecord:
    given = dict.fromkeys(cleared, 0) | {key: milliseconds(time) for key, time in times.items()}
    for key in given.keys() - set(record.keys):
        raise Invalid(f"an expiry is given for a credential {safe_name(key)}, which has no value")
    return replace(
        record, expires={k: time for k, time in (record.expires | given).items() if time}
    )


def milliseconds(time: pb.Timestamp) -> int:
    count = time.seconds * 1000 + time.nanos // 1_000_000
    if not 0 <= count <= _LAST_MILLISECOND:
        raise Invalid("an expiry must be between the years 1970 and 9999")
    return count


def with_config(
    cipher: Cipher, record: ProviderRecord, profile: Profile, given: Mapping[str, str]
) -> ProviderRecord:
    """An empty value removes its key. One that is sent back as it was shown changes nothing."""
    config = config_of(cipher, record)
    for key, value in given.items():
        if not re.fullmatch(r"[A-Za-z0-9_.-]{1,256}", key):
            raise Invalid(f"{quoted(key)} cannot name a setting: use letters, digits, _ . and -")
        if not value.isprintable() or len(value) > MAX_CONFIG_CHARS:
            raise Invalid(f"{key} holds a control character, or over {MAX_CONFIG_CHARS} characters")
        if not value or value != _shown(config.get(key, "")):
            config[key] = value
    config = {key: value for key, value in config.items() if value}
    if len(config) > _MAX_SETTINGS:
        raise Invalid(f"a provider has at most {_MAX_SETTINGS} settings")
    for key in file_keys(profile):
        if key not in config and key not in profile.setup.config:
            raise Invalid(f"the files of profile {profile.id} need --config {key}=VALUE")
    return replace(record, config=sealed(cipher, config, record.owner("config")))


def check_required(record: ProviderRecord, profile: Profile) -> None:
    """Credentials that one refresh gives together may all be yet to come."""

    def held(credential: Credential) -> bool:
        return any(name in record.keys for name in credential.env_vars)

    groups = (renewed_with(profile, credential) for credential in profile.credentials)
    coming = {item.name for group in groups if not any(map(held, group)) for item in group}
    for item in profile.credentials:
        if item.required and item.env_vars and not held(item) and item.name not in coming:
            raise Invalid(f"profile {profile.id} needs a value for {' or '.join(item.env_vars)}")


def check_not_renewed(record: ProviderRecord, profile: Profile, keys: Iterable[str]) -> None:
    touched = set(keys)
    for item in profile.credentials:
        touched.update(item.env_vars if touched.intersection(item.env_vars) else ())
    for key, refresh in record.refresh.items():
        for name in touched.intersection(refresh.keys):
            raise FailedPrecondition(
                f"the gateway renews {name}, so it cannot be set\n  to stop that: "
                f"nacre provider refresh delete {record.name} --credential-key {key}"
            )


def provider_message(cipher: Cipher, record: ProviderRecord) -> pb.Provider:
    message = pb.Provider(
        metadata=wire.meta(record),
        type=record.profile,
        profile_workspace=record.profile_workspace,
        credentials=dict.fromkeys(record.keys, REDACTED),
        config={key: _shown(value) for key, value in config_of(cipher, record).items()},
    )
    for key, time in record.expires.items():
        message.credential_expiration_times[key].FromMilliseconds(time)
    return message


def _shown(value: str) -> str:
    return re.sub(r"://\S*@", f"://{REDACTED}@", value)
