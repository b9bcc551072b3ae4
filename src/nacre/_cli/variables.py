"""`--env`, and the warning when a value looks like a secret."""

import argparse
import os
import re

from nacre._api import pb
from nacre._cli import commands, output
from nacre._sdk.connection import Connection

_SECRET = re.compile(
    r"(^|_)(TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|(API|ACCESS|PRIVATE)_?KEY)(_|$)",
    re.IGNORECASE,
)
# Well-known prefixes of keys, a private key, and a URL with a password.
_SECRET_VALUE = re.compile(
    r"^(sk-|gh[pousr]_|github_pat_|glpat-|xox[bp]-|nvapi-|AKIA|AIza)[\w-]{12}"
    r"|PRIVATE KEY-----|://[^/:@]*:[^/@]{1,999}@"
)


def add_flags(parser: argparse.ArgumentParser) -> None:
    commands.add_repeatable(parser, "--env", "KEY=VALUE", "set a variable that is not a secret")
    about = "do not warn of variables that look like secrets"
    parser.add_argument("--no-credential-warnings", action="store_true", help=about)


def given(args: argparse.Namespace) -> dict[str, str]:
    variables = commands.pairs("--env", args.env)
    for word in getattr(args, "env_from", ()):
        key, _, source = word.partition("=")
        if (source or key) not in os.environ:
            raise output.Failure(f"--env-from {key}: the variable that it names is not set")
        if key in variables:
            raise output.Failure(f"--env-from {key}: it has been given a value already")
        variables[key] = os.environ[source or key]
    return variables


def warn_of_secrets(
    connection: Connection, args: argparse.Namespace, variables: dict[str, str]
) -> None:
    if args.no_credential_warnings or not variables:
        return
    request = pb.ListProviderProfilesRequest(page_size=1000, workspace_scope=connection.scope)
    listed = connection.rpc.ListProviderProfiles(request).profiles
    agent = pb.PROVIDER_PROFILE_CATEGORY_AGENT  # the service's own profile is the one to suggest
    profiles = {
        name: profile.id
        for profile in sorted(listed, key=lambda p: (p.category == agent, p.id), reverse=True)
        for credential in profile.credentials
        for name in credential.env_vars
    }
    for key, value in variables.items():
        if key in profiles or _SECRET.search(key) or _SECRET_VALUE.search(value):
            output.warn(
                f"{key} looks like a secret, and the agent can read whatever is in a variable\n"
                "  to keep it outside, store it and then attach it with --provider NAME:\n"
                f"  nacre provider create --name NAME --type {profiles.get(key, 'PROFILE')} "
                f"--credential {key}"
            )
