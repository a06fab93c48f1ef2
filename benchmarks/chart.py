"""`python -m benchmarks.chart`: draws the latest run's HTTP figures for the manual."""

import json
import statistics
from pathlib import Path

import matplotlib.pyplot as plt

from benchmarks.report import RESULTS

TITLE = "HTTP, jobs accepted and run a second"

samples = json.loads((RESULTS / "latest.json").read_text())[TITLE]
medians = {name: statistics.median(rates) for name, rates in samples.items()}
names = sorted(medians, key=medians.get)
labels = [f"{name} (stores nothing)" if name == "BackgroundTasks" else name for name in names]
colours = ["#4f46e5" if name.startswith("bgtasks") else "#b6bac4" for name in names]
figure, axes = plt.subplots(figsize=(8, 3.2), layout="constrained")
bars = axes.barh(labels, [medians[name] for name in names], color=colours)
axes.bar_label(bars, fmt="{:,.0f}", padding=4)
axes.set_title(TITLE, loc="left")
axes.margins(x=0.1)
axes.xaxis.set_visible(False)
axes.tick_params(left=False)
axes.spines[:].set_visible(False)
figure.savefig(Path(__file__).parents[1] / "docs" / "performance.png", dpi=130)
