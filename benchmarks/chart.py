"""Draw docs/images/benchmarks.png from the ratios in bold in docs/benchmarks.md.

uv run --no-project --with matplotlib python benchmarks/chart.py
"""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parent.parent / "docs"

rows = re.findall(r"^\| (.+?) \|.*?\*\*([\d.]+)x\*\*", (DOCS / "benchmarks.md").read_text(), re.M)
names = [name.replace("`", "") for name, _ in rows]
ratios = [float(ratio) for _, ratio in rows]

figure = Figure(figsize=(9, 1 + len(rows) / 4), layout="constrained")
axes = figure.subplots()
colours = ["#5b4be0" if ratio >= 1 else "#d1495b" for ratio in ratios]
bars = axes.barh(names, [ratio - 1 for ratio in ratios], left=1, color=colours)
axes.bar_label(bars, [f"{ratio:g}x" for ratio in ratios], padding=3)
axes.axvline(1, color="black", linewidth=0.8)
axes.set(xscale="log", xlim=(min(ratios) / 2, max(ratios) * 2), ylim=(len(rows) - 0.4, -0.6))
axes.set_xticks([0.1, 1, 10], ["0.1x", "equal", "10x"])
axes.set_xlabel("The best peer's cost, divided by ours")
axes.spines[["top", "right"]].set_visible(False)
figure.savefig(DOCS / "images/benchmarks.png", dpi=110)
