"""`squall-component MODULE:CLASS`: one task, as a worker of Squall or of Apache Storm starts it."""

import sys

from squall.runtime.imports import import_from, locate
from squall.runtime.python.process import serve


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit("usage: squall-component MODULE:CLASS")
    import_from(".")
    serve(lambda: locate(sys.argv[1])())


if __name__ == "__main__":
    main()
