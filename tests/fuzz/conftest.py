import sys

if sys.platform == "linux":
    from tests.e2e.conftest import inside, nacre  # noqa: F401
else:
    collect_ignore = ["test_channel.py", "test_findings.py", "test_websocket.py"]
    collect_ignore_glob = ["test_http*.py"]
