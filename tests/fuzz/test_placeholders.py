"""A secret goes in only where it is bound, and an upstream that repeats it shows nothing."""

import base64
import re
from urllib.parse import unquote_to_bytes

from nacre._providers.inject import Binding, CredentialError, Injection
from nacre._providers.keys import Key
from nacre._providers.profile import Credential
from nacre._providers.rewrite import BodyRewrite
from nacre._providers.scrub import Scrubber, in_order
from tests.fuzz.cases import cases, cut, mutated, some
from tests.policy.build import load, only, rest

SECRETS = ("made-up-0123456789", 'made up+"0123&é=%41', "0123456701234567-0123456701")
KINDS = (b"application/json", b"application/x-www-form-urlencoded", b"text/plain", b"image/png")


def readings(data):
    """What a server, or an agent, could decode from it."""
    found = [
        data,
        unquote_to_bytes(data),
        data.replace(b"\\u00e9", "é".encode()).replace(b"\\", b""),
    ]
    for word in re.findall(rb"[A-Za-z0-9+/]{12,}", data):
        found += [
            base64.b64decode((word[skip:] + b"AAA")[: (len(word) - skip + 3) // 4 * 4])
            for skip in range(4)
        ]
    return b"\0".join(found)


def test_a_secret_goes_only_where_it_is_bound_and_never_comes_back():
    place = load(only(rest(host="api.example", path="/v1/**", access="full"))).rules[0].endpoints
    credential, swapped = Credential("key", ("KEY",), auth_style="bearer"), 0
    for random in cases(1500):
        key = Key("lab", credential, random.choice(SECRETS), place)
        name, secret = key.placeholder.encode(), key.secret.encode()
        words = [
            name,
            name,
            name.replace(b":", b"%3a"),
            name[:-1],
            b"/",
            b" ",
            b":",
            b"=",
            b"&",
            b'"',
        ]

        def text(random=random, words=words):
            data = some(random, words, 3)
            return mutated(random, data, words) if random.random() < 0.1 else data

        host = random.choice(("api.example",) * 4 + ("api.example.evil.example", "xapi.example"))
        port, encrypted = random.choice(((443, True),) * 4 + ((443, False), (8443, True)))
        folder = random.choice(("/v1/",) * 4 + ("/v1x/", "/v2/v1/"))
        bound = (host, port, encrypted, folder) == ("api.example", 443, True, "/v1/")
        binding, path = Binding([key], host, port, encrypted), folder + text().decode("latin-1")
        header = random.choice((text(), b"Bearer " + name, b"Basic " + base64.b64encode(text())))
        kind = random.choice(KINDS)
        try:
            body = BodyRewrite([kind], []).apply(
                binding, path, random.choice((b"", b"a=" + text()))
            )
            sent = Injection(binding, path, text().decode("latin-1"), [(b"x-key", header)])
        except CredentialError as error:
            assert secret not in readings(str(error).encode())
            continue
        parts = [sent.path.encode(), sent.query.encode(), body, *(v for _, v in sent.headers)]
        echo = b"\n".join(parts)
        assert (secret in readings(echo)) == bound, (host, port, path, echo)
        scrubber = Scrubber(in_order(sent.forms))
        shown = b"".join(map(scrubber.feed, cut(random, echo, 30))) + scrubber.finish()
        assert secret not in readings(shown), (echo, shown)
        assert key.secret not in binding.mask(path)
        swapped += bound
    assert swapped > 50
