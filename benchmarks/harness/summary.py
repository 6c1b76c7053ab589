"""Lay out the rounds' figures as tables of medians, spreads and ratios."""

from statistics import median

from rich import box
from rich.table import Table

Figures = dict[str, float]  # one round's results, by a label that ends in the unit
Results = dict[str, list[Figures]]  # by system


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def line(figures: Figures) -> str:
    return "; ".join(f"{label}: {number(value)}" for label, value in figures.items())


def samples(results: Results, system: str, label: str) -> list[float]:
    return [each[label] for each in results.get(system, []) if label in each]


def spread(values: list[float]) -> str:
    if len(values) < 2:
        return "".join(map(number, values))
    return f"{number(median(values))} ({number(min(values))}-{number(max(values))})"


def new_table(title: str, *headings: str) -> Table:
    output = Table(title, box=box.MARKDOWN)
    for heading in headings:
        output.add_column(heading, justify="right")
    return output


def table(title: str, results: Results) -> Table:
    """Give each system a column, and add the ratio of each system's median to the first's."""
    first, *others = results
    output = new_table(title, *results, *(f"{name} / {first}" for name in others))
    for label in dict.fromkeys(k for rounds in results.values() for each in rounds for k in each):
        base, *rest = found = [samples(results, system, label) for system in results]
        ratios = [
            f"{median(each) / median(base):.2f}" if each and any(base) else "" for each in rest
        ]
        output.add_row(label, *map(spread, found), *ratios)
    return output
