"""The keys across changes of settings. One that is replaced or taken away is still scrubbed."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from nacre._policy.model import Endpoint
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

    def __repr__(self) -> str:
        return f"a secret of {self.provider}"


class Keyring:
    def __init__(self) -> None:
        self.retired: deque[Key] = deque(maxlen=MAX_RETIRED)
        self._keys: dict[Secret, Key] = {}

    def clear(self) -> None:
        self._keys = {}
        self.retired.clear()

    def replace(self, secrets: Sequence[Secret]) -> list[Key]:
        before = self._keys
        self._keys = {secret: before.get(secret) or _key(secret) for secret in secrets}
        # Each edit of a policy can move an endpoint's origin, and that must not fill the list.
        current = [_exposure(key) for key in self._keys.values()]
        self.retired.extend(key for key in before.values() if _exposure(key) not in current)
        return list(self._keys.values())


def _key(secret: Secret) -> Key:
    stored = secret.credential.stored
    credential = secret.credential._replace(read=StoredValue(stored) if stored else None)
    key = Key(secret.provider, credential, secret.value, secret.endpoints)
    key.expires = secret.expires
    return key


def _exposure(key: Key) -> object:
    return key.forms, {(endpoint.host, endpoint.ports) for endpoint in key.endpoints}
