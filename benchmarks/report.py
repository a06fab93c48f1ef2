"""Alternates the runs of a comparison, and prints medians, spread and ratios."""

import json
import statistics
from pathlib import Path

RESULTS = Path(__file__).with_name("results")


class Report:
    def __init__(self, rounds):
        self.rounds = rounds
        self.figures = {}

    def compare(self, title, trials, *, rounds=None):
        """Run each trial in turn, round after round. Ratios are to the first trial."""
        samples = {name: [] for name in trials}
        for number in range(rounds or self.rounds):
            for name in reversed(trials) if number % 2 else trials:
                samples[name].append(trials[name]())
        self.show(title, samples)

    def show(self, title, samples):
        self.figures[title] = samples
        base = statistics.median(next(iter(samples.values())))
        print(f"\n{title}")
        for name, values in samples.items():
            median = statistics.median(values)
            spread = f"{_figure(min(values))} to {_figure(max(values))}" if len(values) > 1 else ""
            print(
                f"  {name:<42}{_figure(median):>9}  {spread:<20}{median / base:8.2f}x", flush=True
            )
        RESULTS.mkdir(exist_ok=True)
        (RESULTS / "latest.json").write_text(json.dumps(self.figures, indent=1))


def _figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
