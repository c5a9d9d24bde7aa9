"""Times ordinary requests to a web process with 1,000 slow clients, against one with none. This needs Linux.

The two share a database and are asked in turns, so whatever else the machine does slows both alike.
"""

import select
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import cycle
from statistics import median

from benchmarks.harness import Client, command_line, percentile, server_process, site, verdict
from tests.support.slow_clients import SlowClient, fill, measure_memory, stalled, stalls

_PATHS = ("/healthz", "/api/v1/me", "/api/v1/jobs")
# Each of the clients' states lasts this long. All must end within 30 s, after which stalled headers are dropped.
_SECONDS = 8
_TRICKLE_BYTES = 4096


def trickle(clients: Sequence[SlowClient]) -> Callable[[], None]:
    """Returns a function to call often. Each second, it makes every client read 4 KiB or send one byte."""
    turns, began, moved = cycle(clients), time.monotonic(), 0

    def move() -> None:
        nonlocal moved
        while moved < (time.monotonic() - began) * len(clients):
            client, moved = next(turns), moved + 1
            if client.rest:
                client.rest = client.rest[client.send(client.rest[:1]) :]
            else:
                client.recv(_TRICKLE_BYTES)

    return move


def compare(state: str, crowded: Client, idle: Client, between: Callable[[], None] = lambda: None) -> None:
    seconds: dict[tuple[str, Client], list[float]] = defaultdict(list)
    deadline, order = time.monotonic() + _SECONDS, [crowded, idle]
    while time.monotonic() < deadline:
        order.reverse()
        for path in _PATHS:
            for client in order:
                between()
                if (reply := client.send("GET", path)).status != 200:
                    raise RuntimeError(f"{path}: {reply.status}")
                seconds[path, client].append(reply.seconds)
    for path in _PATHS:
        ours, theirs = seconds[path, crowded], seconds[path, idle]
        ratio, tail = median(ours) / median(theirs), percentile(ours, 95) / percentile(theirs, 95)
        times = f"{median(ours) * 1000:.2f} ms | {median(theirs) * 1000:.2f} ms"
        print(f"| {state} | {path} | {times} | {ratio:.2f} × | {tail:.2f} × | {verdict(max(ratio, tail) <= 2)} |")


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--clients", type=int, default=1000)
    options, one_process = parser.parse_args(), ("--web-only", "--workers=1")
    with site(options.database):
        token, job = fill()
        kinds = list(stalls(token, job).values())
        requests = [kinds[number * len(kinds) // options.clients] for number in range(options.clients)]
        with server_process(*one_process) as (port, pid), server_process(*one_process) as (idle_port, _):
            crowded, idle = Client(port, token), Client(idle_port, token)
            print("| Clients | Request | Median | Without them | Ratio | Of the 95th percentiles | ≤ 2 × |")
            print("|---|---|---|---|---|---|---|")
            compare("None yet", crowded, idle)
            memory = measure_memory(pid)
            with stalled(port, requests) as clients:
                compare("Stalled", crowded, idle)
                compare("Trickling", crowded, idle, trickle(clients))
                poller = select.poll()
                for client in clients:
                    poller.register(client, select.POLLHUP)
                print(f"\nStill connected: {len(clients) - len(poller.poll(0))} of {len(clients)}.", end=" ")
                print(f"They take {(measure_memory(pid) - memory) / 1e6:.0f} MB of the server's memory.")


if __name__ == "__main__":
    main()
