"""`squall-component MODULE:CLASS`: one task, as a worker of Squall or of Apache Storm starts it."""

import sys

from squall.python.process import serve
from squall.python.project import import_from, locate


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit("usage: squall-component MODULE:CLASS")
    import_from(".")
    serve(lambda: locate(sys.argv[1])())


if __name__ == "__main__":
    main()
