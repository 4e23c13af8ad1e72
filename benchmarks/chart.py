"""Draw the README's chart from the first table of docs/performance.md."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parent.parent / "docs"


def headline():
    table = re.search(r"(^\|.*\n)+", (DOCS / "performance.md").read_text(), re.MULTILINE)[0]
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()[2:]]
    return [(f"{work}\nagainst {peer}", float(mean), float(low)) for work, peer, mean, low in rows]


if __name__ == "__main__":
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "0", "font.size": 9})
    labels, means, worst = zip(*reversed(headline()), strict=True)
    figure, axes = plt.subplots(figsize=(8, 0.45 * len(labels) + 0.8), layout="constrained")
    bars = axes.barh(labels, [x - 1 for x in means], 0.55, left=1, label="geometric mean")
    axes.bar_label(bars, [f"{x:g}" for x in means], padding=6)
    axes.plot(worst, labels, "D", color="darkorange", markersize=5, label="worst program")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(0.25, 800), xlabel="times as fast")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper right")
    figure.savefig(DOCS / "headline.svg", metadata={"Date": None, "Creator": None})
