"""From the command line to one effective policy, in which each grant keeps its origin."""

import os
from collections.abc import Mapping, Sequence

from nacre._drivers.table import NATIVE, find_image
from nacre._hints import NamedTuple
from nacre._images.image import Image, is_archive
from nacre._images.progress import Progress
from nacre._policy.compose import allow_rule, check_effective, default_policy, extend
from nacre._policy.model import Origin, PathGrant, Policy, PolicyError, Problem
from nacre._providers.keys import bound_endpoints, check_attachments
from nacre._providers.profile import Profile, provider_rule
from nacre._runner.furnish import Share, find_shares
from nacre._runner.options import Options
from nacre._runner.output import to_stderr
from nacre._workspace.gpu import gpu_claims, gpu_grants
from nacre._workspace.implicit import implicit_grants, writable_folders
from nacre._workspace.paths import Sides, beyond, resolve
from nacre._workspace.places import Places, find_places


class Composed(NamedTuple):
    policy: Policy
    profiles: list[Profile]
    places: Places
    path_flags: list[PathGrant]
    inputs: list[str]  # the files that it was read from
    warnings: list[Problem]
    shares: list[Share]
    image: Image | None = None
    start: str = ""  # where commands start, if not in the work folder


def compose(options: Options, environ: Mapping[str, str]) -> Composed:
    places = find_places(options.workdir, environ, options.allow_broad_workdir)
    paths = [_flag_grant(path, False) for path in options.read_only]
    paths += [_flag_grant(path, True) for path in options.read_write]
    paths += gpu_grants() if options.gpu and options.driver == NATIVE else []
    progress = Progress(to_stderr, live=os.isatty(2))
    image = find_image(options.driver, options.image, environ, progress, options.pull)
    policy, inputs, warnings = default_policy(), [], list[Problem]()
    if options.policy is not None:
        from nacre._policy.load import load_policy

        policy, warnings = load_policy(options.policy)
        inputs.append(options.policy)
    elif image and image.policy:
        policy, warnings = image_policy(image)
    if image and is_archive(image.reference):
        inputs.append(os.path.expanduser(image.reference))
    profiles = []
    for name in dict.fromkeys(options.providers):
        from nacre._providers.catalog import find_profile

        profile, problems = find_profile(name)
        profiles.append(profile)
        warnings += problems
        inputs += [] if profile.builtin else [name]
    if profiles or options.provider_config:
        from nacre._providers.attachment import Host, attach

        writable = _writable(policy, places, paths, image)
        host = Host(environ, places.home, lambda path: beyond(path, writable))
        profiles = attach(profiles, options.provider_config, host)
    rules = [provider_rule(profile, profile.id) for profile in profiles]
    policy = extend(policy, [*rules, *map(allow_rule, dict.fromkeys(options.allow))])
    check_attachments(profiles, policy)
    credentialed = [e for p in profiles for e in bound_endpoints(p, policy)]
    warnings += check_effective(policy, credentialed)
    commands = [*options.command[:1], *(name for p in profiles for name in p.setup.commands)]
    start = image.workdir if image and options.workdir is None else ""
    composed = Composed(policy, profiles, places, paths, inputs, warnings, [], image, start)
    is_default = options.policy is None and not (image and image.policy)
    composed = with_implicit_grants(composed, commands, environ, is_default)
    if options.boundary is not None:
        from nacre._runner.within import prove_within

        claims = [*paths, *(gpu_claims() if options.gpu else ())]
        proved, sides = _on_host(composed._replace(path_flags=claims)), composed.places.sides
        prove_within(proved, options.boundary, options.boundary_providers, environ, sides)
        inputs += [options.boundary, *filter(os.path.isfile, options.boundary_providers)]
    return composed


def with_implicit_grants(
    composed: Composed, commands: Sequence[str], environ: Mapping[str, str], is_default: bool
) -> Composed:
    """Adds `path_flags`, the providers' shares and Nacre's own grants to the policy, and the image
    to the places. `commands` are those to find on the host."""
    policy, places, flags, image = (
        composed.policy,
        composed.places,
        composed.path_flags,
        composed.image,
    )
    shares = find_shares(composed.profiles, places, _writable(policy, places, flags, image))
    shared = [grant for share in shares for grant in share.grants]
    if any(grant.path == "/proc" and grant.writable for grant in flags):  # that origin decides
        policy = policy._replace(paths=tuple(g for g in policy.paths if g.path != "/proc"))
    if image:
        from nacre._workspace.image import divide

        places = places._replace(
            sides=Sides(image.root), image_work=image.workdir, image_home=image.home
        )
        policy, places = divide(policy, places, [*flags, *shared], composed.warnings)
    policy = extend(policy, paths=flags)
    implicit = implicit_grants(policy, places, commands, environ, toolchains=is_default)
    policy = extend(policy, paths=[*implicit, *shared])
    return composed._replace(policy=policy, places=places, shares=shares)


def image_policy(image: Image) -> tuple[Policy, list[Problem]]:
    from nacre._policy.document import read_text
    from nacre._policy.load import parse_policy

    source = f"{image.reference}:{image.policy}"
    policy, warnings = parse_policy(read_text(image.root + image.policy), source)
    if policy.rules:
        fix = "read it with --print-policy, or use your own with --policy"
        warnings.append(
            Problem(Origin(source), "", "the image's own policy opens the network", fix)
        )
    return policy, warnings


def _on_host(composed: Composed) -> Composed:
    """An image's files are the sandbox's own, like its /tmp: no boundary has to grant them, and
    what the image names must not widen one."""
    places = composed.places
    paths = tuple(grant for grant in composed.policy.paths if not places.sides.in_image(grant.path))
    return composed._replace(
        policy=composed.policy._replace(paths=paths),
        places=places._replace(sides=Sides(), image_work="", image_home=""),
    )


def _writable(
    policy: Policy, places: Places, flags: Sequence[PathGrant], image: Image | None
) -> list[str]:
    """An image's paths are no folders of the host's."""
    paths = (*(() if image else policy.paths), *flags)
    return writable_folders(policy._replace(paths=paths), places)


def _flag_grant(given: str, writable: bool) -> PathGrant:
    origin = Origin(f"--{'rw' if writable else 'ro'} {given}")
    try:
        os.stat(path := os.path.expanduser(given))
    except FileNotFoundError:
        raise PolicyError(Problem(origin, "", "there is no such file or folder")) from None
    except OSError as error:
        raise PolicyError(Problem(origin, "", f"it cannot be reached: {error.strerror}")) from None
    path = "/" + os.path.abspath(path).lstrip("/")
    if not os.path.exists(path) or not os.path.samefile(path, os.path.expanduser(given)):
        raise PolicyError(Problem(origin, "", "'..' comes after a link", "name the real path"))
    if writable and resolve(path).real == "/":
        raise PolicyError(Problem(origin, "", "/ cannot be writable", "name the folders needed"))
    return PathGrant(path, writable, origin)
