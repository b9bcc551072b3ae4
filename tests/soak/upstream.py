"""The hosts that agents call. They judge all that arrives, and echo the key that came with it."""

import http.client
import socket
import struct
import threading
import time

from tests.lab import RawServer
from tests.soak.model import Broken


class Upstream:
    def __init__(self, lab, boxes):
        self.broken = []
        self.flowing = threading.Event()  # cleared for a stall
        self.flowing.set()
        self.resetting = False
        self._boxes = boxes
        for name in ("api.example", "side.example"):
            RawServer(lab, name, self._serve, 443, tls=True)

    def _serve(self, sock):
        try:
            with sock.makefile("rb") as stream:
                while self._exchange(sock, stream):
                    pass
        except Exception as error:
            if not isinstance(error, OSError):
                self.broken.append(error)

    def _exchange(self, sock, stream):
        if not (line := stream.readline()):
            return False
        path, headers = line.split()[1].decode(), http.client.parse_headers(stream)
        _, door, name, _ = path.split("/")
        box, key = self._boxes[name], headers.get("Authorization", "").removeprefix("Bearer ")
        box.arrived.append(path)
        box.judge(door, 0, time.monotonic_ns(), key)  # its body may never come
        for number in range(int(headers["Content-Length"]) // 23):
            if len(line := stream.read(23)) < 23:
                return False
            sent, leaks = map(int, line.split())
            if leaks:
                raise Broken(f"a reply showed {name} a secret")
            box.judge(door, sent, time.monotonic_ns(), None if number else key)
            if not number:
                box.latest[door] = sent, key
            self._disturb(sock)
        head = f"HTTP/1.1 200 OK\r\nX-Key: {key}\r\nContent-Length: {len(key)}\r\n\r\n"
        sock.sendall((head + key[:-8]).encode())
        self._disturb(sock)
        sock.sendall(key[-8:].encode())
        return True

    def _disturb(self, sock):
        self.flowing.wait()
        if self.resetting:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            raise ConnectionResetError
