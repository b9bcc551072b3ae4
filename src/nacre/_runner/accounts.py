"""Who the agent is inside. In an image it has its USER's ids and name, beside the others."""

from nacre._drivers.spec import DEFAULT_ID, USER_NAME, USUAL_ACCOUNTS, passwd_row
from nacre._hints import NamedTuple
from nacre._images.image import Image
from nacre._policy.model import Policy


class Account(NamedTuple):
    uid: int
    gid: int
    name: str
    texts: dict[str, str]  # `passwd` and `group`, where the driver's own will not do


def find_account(policy: Policy, image: Image | None, home: str) -> Account:
    if image is None:
        uid, gid = map(identity_number, (policy.run_as_user, policy.run_as_group))
        return Account(uid, gid, USER_NAME, {})
    users, groups = _rows(image.passwd, "passwd"), _rows(image.group, "group")
    uid = _chosen(policy.run_as_user, users, image.uid)
    gid = _chosen(policy.run_as_group, groups, image.gid or image.uid)
    user = next((row for row in users if row[2] == str(uid)), [USER_NAME])
    group = next((row for row in groups if row[2] == str(gid)), [USER_NAME, "x", str(gid), ""])
    user = passwd_row(user[0], uid, gid, home, *user[6:7]).split(":")
    texts = {"passwd": _with(user, users), "group": _with(group, groups)}
    return Account(uid, gid, user[0], texts)


def identity_number(identity: str) -> int:
    return int(identity) if identity.isdigit() else DEFAULT_ID


def _rows(text: str, file: str) -> list[list[str]]:
    rows = [line.strip().split(":") for line in text.replace("\0", "").split("\n")]
    usual = [line.split(":") for line in USUAL_ACCOUNTS[file]]
    return [row for row in rows if len(row) > 3] or usual


def _chosen(identity: str, rows: list[list[str]], usual: int) -> int:
    """Never root."""
    named = next((row[2] for row in rows if row[0] == identity), identity)
    plain = named.isascii() and len(named) <= 10
    return (identity_number(named if plain else "") if identity else usual) or DEFAULT_ID


def _with(own: list[str], rows: list[list[str]]) -> str:
    others = [row for row in rows if row[0] != own[0] and row[2] != own[2]]
    return "".join(":".join(row) + "\n" for row in (*others, own))
