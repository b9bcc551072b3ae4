"""The `{{name}}` slots in a profile's texts."""

import re
from collections.abc import Mapping

SLOT = re.compile(r"\{\{([^{}]*)\}\}")


def fill(text: str, values: Mapping[str, str]) -> str | None:
    """The text with its slots filled, or None if one of them has no value."""
    if not all(values.get(name) for name in SLOT.findall(text)):
        return None
    return SLOT.sub(lambda slot: values[slot[1]], text)


def config_slots(config: Mapping[str, str]) -> dict[str, str]:
    return {f"config.{key}": value for key, value in config.items()}


def host_path(template: str, config: Mapping[str, str], home: str) -> str:
    """An absolute path, or nothing. A relative one would lead into the work folder."""
    path = fill(template, config_slots(config)) or ""
    path = home + path[1:] if path.startswith("~/") else path
    return path if path.startswith("/") else ""
