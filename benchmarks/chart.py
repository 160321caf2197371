"""The chart of the headline figures."""

from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.suites import Comparison


def draw_chart(comparisons: list[Comparison], path: Path) -> None:
    figure = Figure(figsize=(9, 1.3 * len(comparisons) + 0.3), layout="constrained")
    for row, comparison in zip(figure.subplots(len(comparisons), 2, squeeze=False), comparisons):
        for axes, index, unit in zip(row, (0, 1), ("{:.2f} s", "{:,.0f} MB")):
            values = [comparison.baseline_cost[index], comparison.bridge_cost[index]]
            bars = axes.barh(
                [comparison.baseline_name, "model-bridge"], values, color=["#9ca3af", "#2563eb"]
            )
            axes.bar_label(bars, fmt=unit, padding=4)
            axes.set_title(
                f"{comparison.name}: {('time', 'peak memory')[index]}", loc="left", fontsize=10
            )
            axes.set(xticks=[], xlim=(0, 1.25 * max(values)))
            axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=100)
