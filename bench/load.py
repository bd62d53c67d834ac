"""Keeps the memcached on a Unix socket busy from 16 connections, then shuts it down."""

import contextlib
import os
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor

CLIENTS = 16
BATCHES = 60
KEYS_IN_BATCH = 100


def connect(path: str) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(120)
    connection.connect(path)
    return connection


def load(path: str, client: int) -> None:
    with connect(path) as connection, connection.makefile("rb") as replies:
        for batch in range(BATCHES):
            keys = [b"%d:%d" % (client, batch * key) for key in range(KEYS_IN_BATCH)]
            connection.sendall(b"".join(b"set %s 0 0 5\r\nvalue\r\nget %s\r\n" % (key, key) for key in keys))
            for _ in range(4 * KEYS_IN_BATCH):
                replies.readline()


def main(path: str) -> None:
    for _ in range(600):
        if os.path.exists(path):
            break
        time.sleep(0.1)
    time.sleep(1)
    with ThreadPoolExecutor(CLIENTS) as clients:
        list(clients.map(load, [path] * CLIENTS, range(CLIENTS)))
    with connect(path) as connection:
        connection.sendall(b"shutdown\r\n")


if __name__ == "__main__":
    # The server is stopped as soon as its trace is long enough.
    with contextlib.suppress(ConnectionError, FileNotFoundError):
        main(sys.argv[1])
