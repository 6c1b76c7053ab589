"""Run an acked word count on Squall and on Apache Storm in turn, and compare them."""

import comparison
from measure import run_round
from systems import WORDCOUNT_SYSTEMS, System
from topology import COMPONENTS

ROWS = {
    "sentences_per_second": ("sentences/s", ",.0f"),
    "first_ack_seconds": ("submit to first ack, s", ".2f"),
    "worker_megabytes": ("worker RSS, MB", ".0f"),
    "worker_micros_per_sentence": ("worker CPU, µs/sentence", ".0f"),
    "component_micros_per_sentence": ("component CPU, µs/sentence", ".0f"),
    "idle_worker_percent": ("idle worker CPU, % of a core", ".1f"),
}


def main(systems: dict[str, System]) -> None:
    parser = comparison.parser(__doc__, systems, seconds=20)
    parser.add_argument(
        "--workers",
        type=int,
        default=1,
        choices=range(1, len(COMPONENTS) + 1),
        help="worker processes, at most one for each component",
    )
    arguments = parser.parse_args()
    comparison.run(
        arguments,
        f"Acked word count, all counts correct. Workers: {arguments.workers}.",
        ROWS,
        lambda system, daemons: run_round(system, daemons, arguments.workers, arguments.seconds),
    )


if __name__ == "__main__":
    main(WORDCOUNT_SYSTEMS)
