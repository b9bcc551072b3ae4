"""`nacre whoami`."""

import argparse

from nacre._api import pb
from nacre._cli import client, commands, output


def configure(parser: argparse.ArgumentParser) -> None:
    commands.add_output(parser)
    commands.handle(parser, _whoami)


def _whoami(args: argparse.Namespace) -> None:
    user = client.connect(args).rpc.GetCurrentUser(pb.GetCurrentUserRequest())
    shape = {
        "subject": user.subject,
        "display_name": user.display_name or None,
        "roles": list(user.roles),
        "scopes": list(user.scopes),
        "identity_provider": user.identity_provider,
    }
    if not output.structured(args.output, shape):
        output.fields(
            [
                ("Subject", user.subject),
                ("Name", user.display_name),
                ("Provider", user.identity_provider),
                ("Roles", ", ".join(user.roles)),
                ("Scopes", ", ".join(user.scopes)),
            ]
        )
