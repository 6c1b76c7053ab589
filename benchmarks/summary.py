"""Lay out the rounds' figures as a table of medians, spreads and ratios."""

from statistics import median

from rich import box
from rich.table import Table

# Attribute of a round's figures: label, number format.
Rows = dict[str, tuple[str, str]]


def line(rows: Rows, figures: object) -> str:
    return "; ".join(
        f"{label}: {getattr(figures, field):{spec}}" for field, (label, spec) in rows.items()
    )


def table(rows: Rows, results: dict[str, list[object]]) -> Table:
    """Give each system a column. Then add the first one's median over each other's."""
    first_name, *other_names = results
    ratio_headings = [f"{first_name} / {name}" for name in other_names]
    output = Table("median (min-max)", box=box.SIMPLE_HEAD)
    for heading in [*results, *ratio_headings]:
        output.add_column(heading, justify="right")
    for field, (label, spec) in rows.items():
        samples = [[getattr(figures, field) for figures in rounds] for rounds in results.values()]
        cells = [f"{median(s):{spec}} ({min(s):{spec}}-{max(s):{spec}})" for s in samples]
        first, *others = map(median, samples)
        cells += [f"{first / other:.2f}" if other else "n/a" for other in others]
        output.add_row(label, *cells)
    return output
