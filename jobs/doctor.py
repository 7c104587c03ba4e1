"""Say what works here, and how to fix what does not. It fetches the two default networks."""

import argparse
import sys

from jobs.shell import lasting_folder, run
from stylefnm_core.errors import UserError


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("stylefnm doctor", description=__doc__)
    about = "folders, local or s3://, that jobs will write to (default: this one)"
    parser.add_argument("addresses", nargs="*", metavar="ADDRESS", help=about)
    addresses = parser.parse_args(argv).addresses
    from cluster.doctor import checks

    healthy = True
    for part, check in checks(addresses, str(lasting_folder())):
        try:
            print(f"ok    {part:9} {check()}", flush=True)
        except (UserError, ImportError) as error:
            healthy = False
            print(f"FIX   {part:9} {error}", flush=True)
    if not healthy:
        sys.exit(1)


if __name__ == "__main__":
    run(main)
