"""Validation of a parsed profile."""

import re
from collections.abc import Mapping

from nacre._hints import Any
from nacre._policy.conflicts import ambiguities
from nacre._policy.report import Report, child, quoted, suggest
from nacre._policy.validate import check_binaries
from nacre._policy.validate_endpoint import check_endpoint, check_inspected_credential
from nacre._providers.profile import Credential, Profile, provider_rule
from nacre._providers.slots import SLOT

MAX_FILE_BYTES = 65536

_VARIABLE = r"[A-Za-z_][A-Za-z0-9_]*"
_RESERVED_VARIABLE = r"(v[0-9]+|s[0-9a-f]{64})_"  # would read as a placeholder's revision
_HEADER = r"[!#$%&'*+.^_`|~0-9A-Za-z-]+"
_FRAMING_HEADERS = ("host", "content-length", "transfer-encoding", "connection")
_NEEDED_BY_STYLE = {
    "bearer": "header_name",
    "header": "header_name",
    "query": "query_param",
    "path": "path_template",
}
_AWS_OUTPUTS = {"secret_access_key": "AWS_SECRET_ACCESS_KEY", "session_token": "AWS_SESSION_TOKEN"}


def check_profile(profile: Profile, report: Report) -> None:
    if not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", profile.id):
        fix = "use only a-z, 0-9 and single hyphens, as in my-api"
        report.error("id", f"{quoted(profile.id)} is not lower-case kebab-case", fix)
    if not profile.display_name.strip():
        report.error("display_name", "the name is empty", "write the name that people see")
    _check_names(profile, report)
    named = {credential.name: credential for credential in profile.credentials}
    for n, credential in enumerate(profile.credentials):
        at = f"credentials[{n}]"
        _check_placement(credential, at, report)
        if credential.refresh is not None:
            _check_refresh(credential, credential.refresh, named, f"{at}.refresh", report)
        if credential.token_grant is not None:
            _check_grant(credential, credential.token_grant, named, f"{at}.token_grant", report)
    for n, name in enumerate(profile.discovery):
        _find(name, named, f"discovery.credentials[{n}]", report)
    for n, endpoint in enumerate(profile.endpoints):
        at = f"endpoints[{n}]"
        check_endpoint(endpoint, at, report)
        if not endpoint.host and endpoint.allowed_ips:
            report.error(f"{at}.host", "a profile's endpoint needs a host", "name it")
        if profile.credentials:
            check_inspected_credential(endpoint, at, report)
    if profile.endpoints:
        check_binaries(profile.binaries, "binaries", report)
    _check_files(profile, report)
    _check_setup(profile, report)
    if not report.errors:
        report.errors += ambiguities([provider_rule(profile, profile.id)])


def _check_names(profile: Profile, report: Report) -> None:
    names: set[str] = set()
    variables: set[str] = set()
    for n, credential in enumerate(profile.credentials):
        if not credential.name.strip() or credential.name in names:
            message = f"the name {quoted(credential.name)} is empty or already used"
            report.error(f"credentials[{n}].name", message, "give each credential its own name")
        names.add(credential.name)
        for m, variable in enumerate(credential.env_vars):
            at = f"credentials[{n}].env_vars[{m}]"
            _check_variable(variable, at, report)
            if variable in variables:
                report.error(at, f"{quoted(variable)} is listed twice", "list each variable once")
            variables.add(variable)


def _check_variable(name: str, at: str, report: Report) -> None:
    # The name is not quoted back: a secret pasted here by mistake must not reach a log.
    if not re.fullmatch(_VARIABLE, name):
        report.error(at, "this is not a variable's name", "use letters, digits and _, with no $")
    elif re.match(_RESERVED_VARIABLE, name):
        report.error(at, "names of this form are reserved for placeholders", "choose another name")


def _check_placement(credential: Credential, at: str, report: Report) -> None:
    needed = _NEEDED_BY_STYLE.get(credential.auth_style)
    if needed and not getattr(credential, needed):
        message = f"auth_style: {credential.auth_style} needs {needed}"
        report.error(f"{at}.{needed}", message, "add it")
    elif needed == "path_template" and credential.path_template.count("{credential}") != 1:
        fix = 'write it as in "/v1/{credential}/messages"'
        report.error(f"{at}.path_template", "this must hold {credential} exactly once", fix)
    header = credential.header_name
    if header and (not re.fullmatch(_HEADER, header) or header.lower() in _FRAMING_HEADERS):
        fix = "name a header such as authorization or x-api-key"
        report.error(f"{at}.header_name", f"{quoted(header)} cannot carry a credential", fix)
    minted = credential.refresh and credential.refresh.get("strategy") not in ("static", "external")
    if credential.stable_placeholder and (minted or credential.token_grant):
        message = "this cannot be combined with a refreshed token or a token_grant"
        report.error(f"{at}.stable_placeholder", message, "remove it")


def _find(name: str, named: Mapping[str, Credential], at: str, report: Report) -> Credential | None:
    if name not in named:
        fix = suggest(name, named) if named else "declare it under credentials"
        report.error(at, f"no credential is named {quoted(name)}", fix)
    return named.get(name)


def _check_duration(fields: Mapping[str, Any], name: str, at: str, report: Report) -> None:
    if value := fields.get(name):
        if not re.fullmatch(r"[0-9]{1,12}(\.[0-9]{1,9})?s", value):
            report.error(f"{at}.{name}", f"{quoted(value)} is not a duration", 'write it as "90s"')
        elif name == "max_lifetime" and not float(value[:-1]):
            report.error(f"{at}.{name}", "a lifetime cannot be zero", "remove it, or raise it")
        elif fields.get(f"{name}_seconds"):
            report.error(f"{at}.{name}", f"{name}_seconds is set too", "keep one of the two")


def _check_refresh(
    credential: Credential,
    refresh: Mapping[str, Any],
    named: Mapping[str, Credential],
    at: str,
    report: Report,
) -> None:
    _check_duration(refresh, "refresh_before", at, report)
    _check_duration(refresh, "max_lifetime", at, report)
    outputs = {}
    for n, output in enumerate(refresh.get("additional_outputs", ())):
        field = f"{at}.additional_outputs[{n}].credential"
        if target := _find(output.get("credential", ""), named, field, report):
            outputs[output.get("output")] = target.env_vars
            if len(target.env_vars) != 1 or target.refresh:
                message = f"{quoted(target.name)} must have one variable and no refresh of its own"
                report.error(field, message, "change that credential")
    if refresh.get("strategy") == "aws_sts_assume_role":
        if "AWS_ACCESS_KEY_ID" not in credential.env_vars:
            message = "this strategy belongs on the credential for AWS_ACCESS_KEY_ID"
            report.error(f"{at}.strategy", message, "move the refresh block there")
        for name, variable in _AWS_OUTPUTS.items():
            if outputs.get(name) != (variable,):
                message = f"the output {name} must go to the credential for {variable}"
                report.error(f"{at}.additional_outputs", message, "add or correct that output")


def _check_grant(
    credential: Credential,
    grant: Mapping[str, Any],
    named: Mapping[str, Credential],
    at: str,
    report: Report,
) -> None:
    _check_duration(grant, "cache_ttl", at, report)
    if credential.auth_style not in ("", "bearer", "header"):
        report.error(at, "a granted token goes in a header", "use auth_style: bearer or header")
    local = r"(localhost|127(\.[0-9]+){3}|\[::1\]|[a-z0-9.-]+\.svc(\.cluster\.local)?)(:[0-9]+)?"
    if not re.fullmatch(
        rf"https://[^/\s]\S*|http://{local}(/\S*)?", grant.get("token_endpoint", "")
    ):
        fix = "use https://; http:// is only for loopback and Kubernetes services"
        report.error(f"{at}.token_endpoint", "this is not an HTTPS URL", fix)
    if "subject_token" in grant:
        field = f"{at}.subject_token.credential"
        subject = _find(grant["subject_token"].get("credential", ""), named, field, report)
        if subject and subject.env_vars:
            message = f"{quoted(subject.name)} is exchanged, so it never enters a sandbox"
            report.error(field, message, "remove its env_vars")
    elif grant.get("grant_type") == "token_exchange":
        report.error(f"{at}.subject_token", "token_exchange needs a subject_token", "add it")


def _check_files(profile: Profile, report: Report) -> None:
    earlier: list[str] = []
    for n, file in enumerate(profile.files):
        at = f"files[{n}]"
        _check_path(file.path.lstrip("/"), earlier, f"{at}.path", report)
        if "{{" in re.sub(r"\{\{config\.[A-Za-z0-9_-]+\}\}", "", file.content):
            fix = "the only form is {{config.KEY}}"
            report.error(f"{at}.content", "the text has an unknown {{...}} slot", fix)
        if len(file.content.encode()) > MAX_FILE_BYTES:
            report.error(f"{at}.content", "the text is larger than 64 KiB", "shorten it")
        if file.env_var:
            _check_variable(file.env_var, f"{at}.env_var", report)


def _check_path(path: str, earlier: list[str], at: str, report: Report) -> None:
    if {"", ".", ".."} & set(path.split("/")) or not path.isprintable():
        report.error(at, "the path is empty or has an empty, . or .. component", "name the file")
    elif any(path.startswith(f"{other}/") or other.startswith(f"{path}/") for other in earlier):
        report.error(at, "the path is within an earlier one, or holds it", "keep one of the two")
    earlier.append(path)


def _check_setup(profile: Profile, report: Report) -> None:
    setup = profile.setup
    settings = [f"config.{key}" for key in setup.config]
    slots = [*settings, "workdir", *(f"credential.{item.name}" for item in profile.credentials)]

    def check_slots(text: str, known: list[str], at: str) -> None:
        for name in SLOT.findall(text):
            if name not in known:
                fix = suggest(name, known) if known else "declare it under nacre.config"
                report.error(at, f"the slot {quoted(name)} has no meaning here", fix)

    hosts = [endpoint.host for endpoint in profile.endpoints]
    for n, credential in enumerate(profile.credentials):
        at = f"credentials[{n}].nacre"
        for host in (host for host in credential.hosts if host not in hosts):
            fix = "write it as under endpoints"
            report.error(f"{at}.hosts", f"no endpoint has the host {quoted(host)}", fix)
        if credential.stored:
            check_slots(credential.stored.file, settings, f"{at}.stored.file")
        if setup.sign_in and credential.required:
            message = "with nacre.sign_in, the credentials are alternatives"
            report.error(f"credentials[{n}].required", message, "remove it")
        if (credential.stored or setup.sign_in) and not credential.env_vars:
            message = "the placeholder is named after the first of these, and there is none"
            report.error(f"credentials[{n}].env_vars", message, "name a variable")
    for n, (key, setting) in enumerate(setup.config.items()):
        if setting.stored:
            at = f"{child('nacre.config', key)}.stored.file"
            check_slots(setting.stored.file, settings[:n], at)
    for name, text in setup.environment.items():
        _check_variable(name, child("nacre.environment", name), report)
        check_slots(text, slots, child("nacre.environment", name))
    earlier: list[str] = []
    for n, file in enumerate(setup.home):
        at = f"nacre.home[{n}]"
        _check_path(file.path, earlier, f"{at}.path", report)
        check_slots(file.content or "", slots, f"{at}.content")
        check_slots(file.source, settings, f"{at}.source")
        if file.content is None and file.writable:
            report.error(f"{at}.writable", "the user's own files are only ever read", "remove it")
        elif file.content is not None and file.source:
            report.error(f"{at}.source", "content is set too", "keep one of the two")
        elif len((file.content or "").encode()) > MAX_FILE_BYTES:
            report.error(f"{at}.content", "the text is larger than 64 KiB", "shorten it")
