"""The keys across changes of settings. One that is replaced or taken away is still scrubbed."""

from collections.abc import Sequence
from typing import NamedTuple

from nacre._policy.model import Endpoint, Origin
from nacre._providers.keys import Key
from nacre._providers.profile import Credential
from nacre._providers.stored import StoredValue

MAX_RETIRED = 64


class Secret(NamedTuple):
    """A key as it travels."""

    provider: str
    credential: Credential  # without its `read`
    value: str
    endpoints: tuple[Endpoint, ...]
    expires: float

    @classmethod
    def of(cls, key: Key) -> "Secret":
        credential = key.credential._replace(read=None, refresh=None, token_grant=None)
        return cls(key.provider, credential, key.secret, tuple(key.endpoints), key.expires)

    def trace(self) -> "Secret":
        """Only what it takes to scrub it."""
        credential = Credential(self.credential.name, self.credential.env_vars[:1])
        places = {Endpoint(Origin(""), place.host, place.ports) for place in self.endpoints}
        return Secret(self.provider, credential, self.value, tuple(sorted(places)), 0.0)

    def __repr__(self) -> str:
        return f"a secret of {self.provider}"


class History:
    """The keys that a running sandbox has had, for a supervisor that takes over from another.
    The gateway holds it in memory alone: a key that was deleted must not live on in a file."""

    def __init__(self) -> None:
        self._traces: list[Secret] = []

    def retire_all_but(self, secrets: Sequence[Secret]) -> list[Secret]:
        current = [secret.trace() for secret in secrets]
        retired = [trace for trace in self._traces if trace not in current][-MAX_RETIRED:]
        self._traces = retired + current
        return retired


class Keyring:
    def __init__(self) -> None:
        self.retired: list[Key] = []
        self._keys: dict[Secret, Key] = {}

    def clear(self) -> None:
        self._keys = {}
        self.retired.clear()

    def replace(self, secrets: Sequence[Secret], retired: Sequence[Secret]) -> list[Key]:
        before = self._keys
        if not (before or self.retired):  # else it knows more: each spelling that it has sent
            self.retired.extend(map(_key, retired))
        self._keys = {secret: before.get(secret) or _key(secret) for secret in secrets}
        # Each edit of a policy can move an endpoint's origin, and that must not fill the list.
        current = [_exposure(key) for key in self._keys.values()]
        gone = [key for key in before.values() if _exposure(key) not in current]
        again = [_exposure(key) for key in gone]
        earlier = [key for key in self.retired if _exposure(key) not in again]
        self.retired = (earlier + gone)[-MAX_RETIRED:]
        return list(self._keys.values())


def _key(secret: Secret) -> Key:
    stored = secret.credential.stored
    credential = secret.credential._replace(read=StoredValue(stored) if stored else None)
    key = Key(secret.provider, credential, secret.value, secret.endpoints)
    key.expires = secret.expires
    return key


def _exposure(key: Key) -> object:
    return key.forms, {(endpoint.host, endpoint.ports) for endpoint in key.endpoints}
