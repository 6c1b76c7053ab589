"""The releases of pystorm and of Storm's storm.py that can take the native path.

A release is known by a digest of its source, leaving out blank lines and lines of comment, because
a project's copy of storm.py has often lost its licence header or changed its line endings.

pystorm before 3.0 has other internals, and storm.py before Storm 1.0.2 runs only on Python 2.
streamparse 3.0 and later adds nothing to pystorm's protocol, so it needs no digest.
"""

import hashlib
from collections.abc import Iterable
from pathlib import Path

# On Python 3 this one cannot serialize the anchors of a bolt's emit.
STORM_PY_WITH_LAZY_ANCHORS = "the storm.py of Storm 1.0.2 to 1.1.0"

_PYSTORM = {
    "37ea8addfcd2dcf7a2476140663ee06a": "3.0.0",
    "124a3c6732951be7188b48c85b6b8442": "3.0.1",
    "2e06411a2bf7fca0220a1c10bdeeb858": "3.0.2",
    "55fbc791b2baf5f5b649b40dd114e3d0": "3.0.3",
    "856393c59d496ba3b85d0e1e1bab554d": "3.1.0",
    "a6d8e8e7da88ca46c818ec2c6b8b3cd9": "3.1.1",
    "8a7b31a7615ec901d4d08d1901d252b2": "3.1.2",
    "122b1cb45c6e23601488d15b47f365fe": "3.1.3",
    "cffd0c228559a77e6ed564fe99ba8066": "3.1.4",
}
_STORM_PY = {
    "e724cec21345ce983d8a1d77dfb035f8": STORM_PY_WITH_LAZY_ANCHORS,
    "dbd649e81a409d7fe3bc14618d77ea00": "the storm.py of Storm 1.1.1",
    "a6b0224e75b052d62143e95b1f5b51ca": "the storm.py of Storm 1.1.2 to 1.2.2",
    "d4459a9a5208291579e2d14fb72ca4ab": "the storm.py of Storm 1.2.3 to 2.4",
    "a75bbdc6263036597a978a1194a73cd8": "the storm.py of Storm 2.5 to 2.8",
}


def pystorm_release(folder: Path) -> str | None:
    version = _PYSTORM.get(digest(sorted(folder.rglob("*.py"))))
    return version and f"pystorm {version}"


def storm_py_release(file: Path) -> str | None:
    return _STORM_PY.get(digest([file]))


def digest(files: Iterable[Path]) -> str:
    lines = [line.rstrip() for file in files for line in file.read_bytes().splitlines()]
    code = [line for line in lines if line and not line.lstrip().startswith(b"#")]
    return hashlib.sha256(b"\n".join(code)).hexdigest()[:32]
