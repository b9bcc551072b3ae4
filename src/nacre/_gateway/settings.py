"""Settings, of one sandbox or of all. A global value overrides a sandbox's own."""

from typing import TYPE_CHECKING, ClassVar

import msgspec
from msgspec.structs import replace

from nacre._api import pb
from nacre._gateway.errors import FailedPrecondition, Invalid, NotSupported
from nacre._gateway.store import Change, Record, View
from nacre._policy.report import quoted, suggest

if TYPE_CHECKING:
    from nacre._gateway.state import Gateway

OCSF_JSON = "ocsf_json_enabled"
PROPOSALS = "agent_policy_proposals_enabled"
APPROVAL_MODE = "proposal_approval_mode"
LIVE = (PROPOSALS, APPROVAL_MODE)  # a running sandbox must be told of these
MODES = ("manual", "auto", "ask")

Value = bool | str

_KEYS = (OCSF_JSON, *LIVE)
_NOT_BUILT = ("ocsf_process_exec_enabled", "ocsf_process_cmdline_enabled")
_WORDS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class Settings(Record, frozen=True, kw_only=True):
    """Its parent is the sandbox, or empty for the global ones. Its version is their revision."""

    kind: ClassVar[str] = "settings"

    values: dict[str, Value] = msgspec.field(default_factory=dict)


async def stored(view: View, owner: str) -> Settings:
    found = await view.get(Settings, "", "settings", owner)
    return found or Settings(name="settings", workspace="", parent=owner)


async def effective(view: View, sandbox_id: str) -> dict[str, Value]:
    return (await stored(view, sandbox_id)).values | (await stored(view, "")).values


def _message(value: Value | None) -> pb.SettingValue:
    if isinstance(value, str):
        return pb.SettingValue(string_value=value)
    return pb.SettingValue(bool_value=value)


def global_message(everywhere: Settings) -> dict[str, pb.SettingValue]:
    return {key: _message(everywhere.values.get(key)) for key in _KEYS}


def sandbox_message(own: Settings, everywhere: Settings) -> dict[str, pb.EffectiveSetting]:
    found = {key: pb.EffectiveSetting() for key in _KEYS}
    for level, scope in ((own, pb.SETTING_SCOPE_SANDBOX), (everywhere, pb.SETTING_SCOPE_GLOBAL)):
        for key, value in level.values.items():
            found[key] = pb.EffectiveSetting(value=_message(value), scope=scope)
    return found


async def update(
    gateway: "Gateway", change: Change, owner: str, request: pb.UpdateConfigRequest, by: str
) -> pb.UpdateConfigResponse:
    key = request.setting_key
    if key in _NOT_BUILT:
        raise NotSupported(f"the setting {key}")
    if key not in _KEYS:
        raise Invalid(f"there is no setting {quoted(key)}: {suggest(key, _KEYS)}")
    if request.delete_setting == request.HasField("setting_value"):
        raise Invalid("give either setting_value or delete_setting")
    settings = await stored(change, owner)
    values = {name: value for name, value in settings.values.items() if name != key}
    if not request.delete_setting:
        given = request.setting_value
        values[key] = mode(given.string_value) if key == APPROVAL_MODE else _boolean(key, given)
        if owner and key in (await stored(change, "")).values:
            raise FailedPrecondition(
                f"{key} is set globally, which overrides a sandbox's own value\n"
                f"  to lift that: nacre settings delete --global --key {key}"
            )
    changed = values != settings.values
    if changed:
        settings = change.put(replace(settings, values=values))
        what = "deleted" if request.delete_setting else f"set to {str(values[key]).lower()}"
        gateway.events.emit(change, owner, "config", f"setting {key} {what} by {by}")
    return pb.UpdateConfigResponse(
        settings_revision=settings.version, deleted=changed and request.delete_setting
    )


def mode(text: str) -> str:
    if (word := text.strip().lower()) not in MODES:
        raise Invalid(f"{quoted(text)} is not an approval mode: use {', '.join(MODES)}")
    return word


def _boolean(key: str, value: pb.SettingValue) -> bool:
    if value.HasField("bool_value"):
        return value.bool_value
    if (word := value.string_value.strip().lower()) not in _WORDS:
        raise Invalid(f"{key} takes true or false (or yes, no, 1, 0)")
    return _WORDS[word]
