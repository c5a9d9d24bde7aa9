"""Stands in for BusyBox's httpd, wget and nc, as far as the workers of a job use them to reach each other."""

import os
import signal
import socket
import sys
from contextlib import suppress


def httpd(words: list[str]) -> None:
    """Listens only on the pod's own address, since all pods share the machine's network."""
    from pathlib import Path  # wget runs ten times a second, and is spared this import.

    port, folder = int(words[words.index("-p") + 1]), words[words.index("-h") + 1]
    with socket.create_server((os.environ["BERTH_POD_IP"], port)) as server:
        while True:
            with server.accept()[0] as client, suppress(OSError, IndexError, ValueError):
                client.settimeout(2)
                name = Path(client.recv(4096).decode().split()[1]).name
                client.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + Path(folder, name).read_bytes())


def wget(words: list[str]) -> None:
    address, _, path = words[-1].removeprefix("http://").partition("/")
    host, _, port = address.partition(":")
    with socket.create_connection((host, int(port or 80))) as server:
        server.sendall(f"GET /{path} HTTP/1.0\r\n\r\n".encode())
        head, _, body = server.makefile("rb").read().partition(b"\r\n\r\n")
    if head.split()[1:2] != [b"200"]:
        sys.exit(1)
    sys.stdout.buffer.write(body)


def nc(words: list[str]) -> None:
    """Runs the program after -e with a connection as its input and output."""
    at = words.index("-e")
    if "-ll" in words:
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        server = socket.create_server((os.environ["BERTH_POD_IP"], int(words[at - 1])))
        while (connection := server.accept()[0]) and os.fork():
            connection.close()
    else:
        connection = socket.create_connection((words[at - 2], int(words[at - 1])))
    for number in (signal.SIGCHLD, signal.SIGPIPE):
        signal.signal(number, signal.SIG_DFL)
    for descriptor in (0, 1):
        os.dup2(connection.fileno(), descriptor)
    os.execv(words[at + 1], words[at + 1 :])


if __name__ == "__main__":
    try:
        {"httpd": httpd, "nc": nc, "wget": wget}[sys.argv[1]](sys.argv[2:])
    except OSError as error:
        sys.exit(f"{sys.argv[1]}: {error}")
