import pytest

from nacre._supervisor.company import find_proxy


@pytest.mark.parametrize(
    ("entry", "inside", "outside"),
    [
        ("corp.example", "a.corp.example:443", "notcorp.example:443"),
        (".corp.example", "corp.example:443", "corp.example.net:443"),
        ("*.CORP.example", "a.b.corp.example:80", "example:80"),
        ("corp.example:8443", "corp.example:8443", "corp.example:443"),
        ("10.0.0.0/8", "10.1.2.3:443", "11.1.2.3:443"),
        ("10.1.2.3", "10.1.2.3:443", "110.1.2.3:443"),
        ("fd00::/8", "fd00::1:443", "fe00::1:443"),
        ("[fd00::1]:443", "fd00::1:443", "fd00::1:80"),
    ],
)
def test_the_bypass_list(entry, inside, outside):
    proxy = find_proxy({"HTTPS_PROXY": "proxy:3128", "no_proxy": f"other.example,, {entry} "})
    for place, bypassed in ((inside, True), (outside, False)):
        host, _, port = place.rpartition(":")
        assert proxy.bypasses(host, int(port)) == bypassed


def test_a_proxy_is_shown_without_its_password():
    proxy = find_proxy({"HTTPS_PROXY": "https://me:p%40ss@Proxy.example", "NO_PROXY": "*"})
    assert (proxy.login, f"{proxy!r}") == (b"me:p@ss", "the proxy proxy.example:443")
    assert proxy.bypasses("anything.example", 1)
    assert find_proxy({"HTTPS_PROXY": ""}) is None
