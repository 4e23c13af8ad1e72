"""Time two callables side by side, and report the ratios."""

import argparse
import os
import statistics
import time

import numpy as np

# Every first call compiles.
os.environ["AUTOBATCH_CACHE"] = ""
# A contender's turn lasts at least this long, and it is not timed again after this long in all.
TURN_SECONDS, ENOUGH_SECONDS = 0.03, 4


def command_line(description, members):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--members", type=int, default=members)
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("names", nargs="*", help="the programs to run; all by default")
    return parser.parse_args()


def best_times(runs, repeats, rounds=3):
    """The least seconds that each of `runs` takes. They take turns, so drift hits all alike."""
    best, spent = [float("inf")] * len(runs), [0.0] * len(runs)
    for _ in range(rounds):
        for at, run in enumerate(runs):
            # Lets the last contender's threads stop spinning.
            time.sleep(0.05)
            count, end = -(-repeats // rounds) + 1, spent[at] + TURN_SECONDS
            while (count > 0 or spent[at] < end) and spent[at] < ENOUGH_SECONDS:
                started, count = time.perf_counter(), count - 1
                run()
                spent[at] += (seconds := time.perf_counter() - started)
                best[at] = min(best[at], seconds)
    return best


def milliseconds(seconds):
    return np.format_float_positional(seconds * 1e3, precision=3, fractional=False, trim="-")


def parts(result):
    result = list(result.values()) if isinstance(result, dict) else result
    return result if isinstance(result, tuple | list) else [result]


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def print_heading(first, *others):
    print()
    print_row(first, *others)
    print_row("---", *["---:"] * len(others))


def python_loop(function, args):
    members = list(zip(*(x.tolist() if x.ndim == 1 else x for x in args), strict=True))
    return lambda: [np.array(x) for x in zip(*(parts(function(*x)) for x in members), strict=True)]


class Table:
    """Prints a Markdown row for each program, once both sides agree on its results."""

    def __init__(self, peer, repeats):
        self._ratios, self._repeats = [], repeats
        print_heading("Program", "autobatch (ms)", f"{peer} (ms)", "Ratio")

    def add(self, name, ours, theirs):
        mine, other = (
            np.concatenate([np.ravel(x) for x in parts(run())]) for run in (ours, theirs)
        )
        # A last-place difference in a library function can send a rare member another way.
        agreement = np.isclose(mine, other, rtol=1e-6, atol=1e-7, equal_nan=True).mean()
        if agreement < 0.98:
            raise SystemExit(f"{name}: only {agreement:.2%} of the results agree")
        self.record(name, *best_times((ours, theirs), self._repeats))

    def record(self, name, mine, other):
        self._ratios.append(other / mine)
        print_row(name, milliseconds(mine), milliseconds(other), f"{other / mine:.1f}")

    def close(self):
        if self._ratios:
            mean = statistics.geometric_mean(self._ratios)
            print(f"\nGeometric mean {mean:.2f}, worst {min(self._ratios):.2f}")
