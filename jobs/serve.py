"""Serve a model over HTTP, with a page to try it. Uploads are neither stored nor logged."""

import argparse
import contextlib
import signal

from jobs.model_flag import add_model_flag, open_model
from jobs.shell import run


def parser() -> argparse.ArgumentParser:
    # An option that is left out takes ServeOptions' default, which is too slow to import here.
    command = argparse.ArgumentParser(
        prog="stylefnm serve", description=__doc__, argument_default=argparse.SUPPRESS
    )
    add_model_flag(command)
    add = command.add_argument
    add("--host", help="where to listen (127.0.0.1); the server has no authentication")
    add("--port", type=int, help="(8000)")
    add("--queue", type=int, help="most uploads waiting or in work; any more get a 503 (64)")
    add("--replicas", type=int, help="copies of the model, each on up to 8 cores (1)")
    add("--device", type=str.lower, choices=("cpu", "cuda"), help="(cpu)")
    return command


def main(argv: list[str] | None = None) -> None:
    given = vars(parser().parse_args(argv))
    address = given.pop("model")

    from cluster.serving import ServeOptions, server

    options = ServeOptions(**given)
    with server(open_model(address), options) as url, contextlib.suppress(KeyboardInterrupt):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        print(f"Serving at {url}  (Ctrl-C stops it)", flush=True)
        while True:
            signal.pause()


if __name__ == "__main__":
    run(main)
