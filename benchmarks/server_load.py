"""Load a running `stylefnm serve` on this machine, and watch its answers and its memory."""

import argparse
import random
import statistics
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import requests

BAD_SHARE = 0.1


def client(url: str, uploads: list[bytes], until: float, seed: int) -> list[tuple[int, float]]:
    """The status and the seconds of each request."""
    choose, answers = random.Random(seed).choice, []
    with requests.Session() as session:
        while (start := time.monotonic()) < until:
            status = session.post(url, choose(uploads)).status_code
            answers.append((status, time.monotonic() - start))
    return answers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of JPEGs")
    parser.add_argument("--pid", type=int, required=True, help="of the server's command")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--seconds", type=int, default=60)
    given = parser.parse_args()
    good = [file.read_bytes() for file in sorted(given.photos.rglob("*.jpg"))]
    bad = [b"", b"<html>", good[0][:5000], b"P5 200 200 255 " + bytes(200 * 200)]
    url, server = f"http://127.0.0.1:{given.port}/normalize", psutil.Process(given.pid)

    until = time.monotonic() + given.seconds
    with ThreadPoolExecutor(given.clients) as pool:
        running = [
            pool.submit(
                client, url, bad if n < round(given.clients * BAD_SHARE) else good, until, n
            )
            for n in range(given.clients)
        ]
        while time.monotonic() < until:
            time.sleep(10)
            memory = sum(it.memory_info().rss for it in (server, *server.children(recursive=True)))
            print(f"{memory / 2**20:.0f} MB in all of the server's processes")
    answers = [answer for it in running for answer in it.result()]
    seconds = [took for status, took in answers if status == 200]
    print(dict(sorted(Counter(status for status, _ in answers).items())))
    print(f"{len(seconds) / given.seconds:.1f} faces/s, median {statistics.median(seconds):.2f} s")


if __name__ == "__main__":
    main()
