"""The two nginx processes: the upstream that both sides fetch from, and the proxy to match."""

import socket
import subprocess
import time

from tests.lab import Lab, User

UPSTREAM = "upstream.example"
PROXY = "proxy.example"
TOKEN = "made-up-token-0123456789abcdefghijklmnop"

CONFIGURATION = """
daemon off;
master_process off;
pid nginx.pid;
worker_rlimit_nofile 8192;
events {{ worker_connections 8192; }}
http {{
    client_body_temp_path tmp; proxy_temp_path tmp;
    fastcgi_temp_path tmp; scgi_temp_path tmp; uwsgi_temp_path tmp;
    keepalive_requests 100000000;
    client_max_body_size 0;
    ssl_protocols TLSv1.3;
    ssl_certificate identity.pem;
    ssl_certificate_key identity.pem;
    upstream origin {{ server {origin}:443; keepalive 32; keepalive_requests 100000000; }}
    server {{
        listen {address}:443 ssl http2 backlog=4096;
        {site}
    }}
}}
"""

UPSTREAM_SITE = """
    access_log off;
    log_not_found off;
    if ($http_authorization != "Bearer {token}") {{ return 401; }}
    location /v1/small {{ default_type application/json; return 200 '{{"ok": true}}'; }}
    location = /mcp {{
        default_type application/json;
        return 200 '{{"jsonrpc": "2.0", "id": 1, "result": {{"content": []}}}}';
    }}
    location /v1/files/ {{ alias {files}/; }}
    location = /v1/upload {{  # takes the whole body before it answers, as `return` would not
        client_body_buffer_size 256k;
        proxy_pass https://origin/v1/small;
        proxy_pass_request_body off;
        proxy_http_version 1.1;
        proxy_set_header Content-Length "";
        proxy_ssl_protocols TLSv1.3;
    }}
"""

# The same jobs as the supervisor's: verify the upstream, match a rule, add the key, log.
PROXY_SITE = """
    access_log access.log;
    location / {{ return 403; }}
    location /v1/ {{
        error_log stderr crit;
        limit_except GET PUT {{ deny all; }}
        proxy_pass https://origin;
        proxy_http_version 1.1;
        proxy_set_header Connection "";
        proxy_set_header Host {upstream};
        proxy_set_header Authorization "Bearer {token}";
        proxy_ssl_protocols TLSv1.3;
        proxy_ssl_verify on;
        proxy_ssl_name {upstream};
        proxy_ssl_trusted_certificate {ca_file};
        proxy_request_buffering off;
        client_body_buffer_size 256k;
        proxy_buffering off;
        proxy_buffer_size 64k;
        proxy_busy_buffers_size 64k;
        proxy_buffers 4 64k;
    }}
"""


def start(program: str, lab: Lab, user: User) -> None:
    """Start both, serving `user.folder/files`. They end when `user` is closed."""
    values = {
        "token": TOKEN,
        "upstream": UPSTREAM,
        "ca_file": lab.ca_file,
        "files": user.folder / "files",
    }
    for name, site in ((UPSTREAM, UPSTREAM_SITE), (PROXY, PROXY_SITE)):
        prefix = user.folder / name
        prefix.mkdir()
        lab.ca.issue_cert(name).private_key_and_cert_chain_pem.write_to_path(
            prefix / "identity.pem"
        )
        (prefix / "nginx.conf").write_text(
            CONFIGURATION.format(
                origin=lab.host(UPSTREAM), address=lab.host(name), site=site.format(**values)
            )
        )
        process = user.start(program, "-p", prefix, "-c", "nginx.conf", "-e", "stderr", stderr=None)
        wait_for(process, name)


def wait_for(process: subprocess.Popen, name: str) -> None:
    while not _listens(name):
        if process.poll() is not None:
            raise RuntimeError(f"the server for {name} did not start")
        time.sleep(0.01)


def _listens(name: str) -> bool:
    with socket.socket() as sock:
        return sock.connect_ex((name, 443)) == 0
