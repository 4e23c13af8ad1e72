"""Pictures of a profile. This module needs matplotlib, so it is imported when it is used."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps, pyplot
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from autobatch.inspection.profile import LineCount, Profile

_BUSY, _IDLE = "#3572b0", "#dcdcdc"
_MOST_BARS, _LABEL_LENGTH = 40, 52
# Source code is never read as TeX or as mathtext.
_LITERAL = {"parse_math": False, "usetex": False}
# The strong shades come first.
_COLOURS = colormaps["tab20"](np.r_[0:20:2, 1:20:2])


def plot_lines(profile: Profile) -> Figure:
    """Of a long program, only the lines that were executed most."""
    busiest = sorted(profile.lines, key=lambda x: -x.executions)[:_MOST_BARS]
    lines = [x for x in profile.lines if x in busiest]
    figure, (work, share) = pyplot.subplots(
        1, 2, sharey=True, figsize=(10, 1.4 + 0.26 * len(lines)), layout="constrained"
    )
    places = np.arange(len(lines))
    work.barh(places, [x.executions * profile.lanes for x in lines], color=_IDLE, label="idle")
    work.barh(places, [x.members for x in lines], color=_BUSY, label="members served")
    work.set_yticks(places, _labels(lines), family="monospace", size="small", **_LITERAL)
    work.set(xlabel="lanes, over all executions", ylim=(len(lines) - 0.4, -0.6))
    work.xaxis.set_major_formatter(EngFormatter())
    share.barh(places, [x.utilisation for x in lines], color=_BUSY)
    share.set(xlabel="lane utilisation", xlim=(0, 1))
    share.xaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    work.set_title(f"{profile.function} on {profile.lanes:,} lanes", loc="left", **_LITERAL)
    return figure  # type: ignore[no-any-return]


def plot_timeline(profile: Profile, executions: int) -> Figure:
    timeline = profile.timeline[:executions].T
    if not timeline.size:
        raise ValueError("there are no executions to show")
    shown = np.unique(timeline[timeline >= 0])
    colours = _COLOURS[np.arange(len(shown)) % len(_COLOURS)]
    height = 1 + min(0.25 * len(timeline), 3) + 0.2 * len(shown)
    figure, axes = pyplot.subplots(figsize=(10, height), layout="constrained")
    axes.imshow(
        np.ma.array(np.searchsorted(shown, timeline), mask=timeline < 0),
        cmap=ListedColormap(colours),
        vmin=-0.5,
        vmax=len(shown) - 0.5,
        aspect="auto",
        interpolation="nearest",
    )
    axes.set(xlabel="execution (white: the member waits, or is done)", ylabel="member")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    legend = figure.legend(
        [Patch(color=x) for x in colours],
        _labels([profile.lines[at] for at in shown]),
        loc="outside lower left",
        prop={"family": "monospace", "size": "small"},
        frameon=False,
    )
    pyplot.setp(legend.get_texts(), **_LITERAL)
    return figure  # type: ignore[no-any-return]


def _labels(lines: Sequence[LineCount]) -> list[str]:
    """All of one length, so that they line up on the left."""
    places = [f"{x.function}:{x.line}" for x in lines]
    width = max(map(len, places), default=0)
    texts = [f"{at:{width}}  {x.source.strip()}" for at, x in zip(places, lines, strict=True)]
    length = min(max(map(len, texts), default=0), _LABEL_LENGTH + width)
    return [x.ljust(length) if len(x) <= length else x[: length - 1] + "…" for x in texts]
