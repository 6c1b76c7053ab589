"""Lay out the rounds' figures as a table of medians, spreads and ratios."""

from statistics import median

from rich import box
from rich.table import Table

from measure import Figures

# Field of Figures: label, number format.
ROWS = {
    "sentences_per_second": ("sentences/s", ",.0f"),
    "first_ack_seconds": ("submit to first ack, s", ".2f"),
    "worker_megabytes": ("worker RSS, MB", ".0f"),
    "worker_micros_per_sentence": ("worker CPU, µs/sentence", ".0f"),
    "component_micros_per_sentence": ("component CPU, µs/sentence", ".0f"),
    "idle_worker_percent": ("idle worker CPU, % of a core", ".1f"),
}


def line(figures: Figures) -> str:
    return "; ".join(
        f"{label}: {getattr(figures, field):{spec}}" for field, (label, spec) in ROWS.items()
    )


def table(results: dict[str, list[Figures]]) -> Table:
    """Give each system a column. Then add the first one's median over each other's."""
    first_name, *other_names = results
    ratio_headings = [f"{first_name} / {name}" for name in other_names]
    output = Table("median (min-max)", box=box.SIMPLE_HEAD)
    for heading in [*results, *ratio_headings]:
        output.add_column(heading, justify="right")
    for field, (label, spec) in ROWS.items():
        samples = [[getattr(figures, field) for figures in rounds] for rounds in results.values()]
        cells = [f"{median(s):{spec}} ({min(s):{spec}}-{max(s):{spec}})" for s in samples]
        first, *others = map(median, samples)
        cells += [f"{first / other:.2f}" if other else "n/a" for other in others]
        output.add_row(label, *cells)
    return output
