"""The word count on Squall's Python API, beside Storm with pystorm and with Java components."""

from systems import PYTHON_SYSTEMS
from wordcount import main

if __name__ == "__main__":
    main(PYTHON_SYSTEMS)
