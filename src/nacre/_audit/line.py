"""An OCSF record on one line: `CLASS:ACTIVITY [SEVERITY] ACTION details [key:value ...]`."""

from collections.abc import Mapping
from typing import Any

from nacre._audit.text import one_line

_PREFIXES = {
    2004: "FINDING",
    3002: "AUTH",
    4001: "NET",
    4002: "HTTP",
    5019: "CONFIG",
    6002: "LIFECYCLE",
    6003: "API",
}
_SEVERITIES = {1: "INFO", 2: "LOW", 3: "MED", 4: "HIGH", 5: "CRIT", 6: "FATAL"}
_DEFAULT_PORTS = {"http": 80, "https": 443}


def line(record: Mapping[str, Any]) -> str:
    prefix = _PREFIXES.get(record["class_uid"], "EVENT")
    words = [f"{prefix}:{record['activity_name'].upper()}"]
    words.append(f"[{_SEVERITIES[record['severity_id']]}]")
    message = record["message"]
    if request := record.get("http_request"):
        url = request["url"]
        if url["port"] == _DEFAULT_PORTS.get(url["scheme"]):
            message = message.removesuffix(f":{url['port']}{url['path']}") + url["path"]
    if finding := record.get("finding_info"):
        message = f'"{finding["title"]}"{message[len(message.split()[0]) :]}'
    words.append(message)
    if operation := record.get("unmapped", {}).get("operation"):
        words.append(f"[op:{operation}]")
    if rule := record.get("firewall_rule"):
        words.append(f"[policy:{rule['name']} engine:{rule['type']}]")
    if reason := record.get("status_detail"):
        words.append(f"[reason:{reason}]")
    return one_line(" ".join(words))
