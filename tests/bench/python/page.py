"""Brings docs/performance.md up to date from the JSON of `ringd-bench --json FILE`.

A table is filled in if its last column is `Row`, and names a row of the benchmark: every column
with a heading in COLUMNS then gets its figure. Each plot is drawn into plots/ beside the page, and
linked under its heading. What the run did not measure is left as it is, and so is the prose.
"""

import argparse
import importlib
import json
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

# Imported by name, so that this file can be checked where matplotlib is not installed.
matplotlib: Any = importlib.import_module("matplotlib")
Figure: Any = importlib.import_module("matplotlib.figure").Figure

Run = dict[str, Any]

PAGE = Path(__file__).resolve().parents[3] / "docs/performance.md"
OURS, THEIRS, TAIL = "#1f6fb2", "#a0a0a0", "#d9730d"
WIDTH = 8.5  # inches

# ---- Tables ----


def _number(value: float) -> str:
    """Three digits, without an exponent."""
    decimals = 2 - math.floor(math.log10(abs(value))) if value else 0
    return f"{value:,.{min(max(decimals, 0), 4)}f}"


def _shown(row: Run, key: str) -> float | None:
    """Rates of messages are in millions."""
    value: float | None = row.get(key)
    return value / 1e6 if value and row["figure"] == "per_second" else value


# From a heading to its figure, given the row and its trial.
COLUMNS: dict[str, Callable[[Run, Run], float | None]] = {
    "p50": lambda _, trial: trial.get("p50_us"),
    "p99": lambda _, trial: trial.get("p99_us"),
    "p99.9": lambda _, trial: trial.get("p999_us"),
    "Figure": lambda row, _: _shown(row, "value"),
    "Rate": lambda _, trial: trial["per_second"] / 1e6,
    "Its figure": lambda row, _: _shown(row, "baseline_value"),
    "Its p50": lambda row, _: _shown(row, "baseline_value"),
    "Its rate": lambda row, _: _shown(row, "baseline_value"),
    "Ratio": lambda row, _: row.get("ratio"),
}


def _fill_line(run: Run, headings: list[str], cells: list[str]) -> str:
    name = cells[-1].strip("`")
    row = run["rows"].get(name, {})
    if row.get("outcome") != "measured":
        print(f"{name}: not measured, and left as it was")
    else:
        for i, heading in enumerate(headings):
            if heading in COLUMNS:
                value = COLUMNS[heading](row, run["trials"][row["trial"]])
                cells[i] = "" if value is None else _number(value)
    return "|" + "|".join(f" {cell} " if cell else " " for cell in cells) + "|"


def fill_tables(run: Run, page: str) -> str:
    def fill(table: re.Match[str]) -> str:
        lines = table[0].splitlines()
        headings, _, *body = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
        return "\n".join([*lines[:2], *(_fill_line(run, headings, c) for c in body)]) + "\n"

    return re.sub(r"^\|.*\| Row \|\n(\|.*\n)+", fill, page, flags=re.M)


# ---- Plots ----

PLAIN = "{x:,.10g}"


def _bars(run: Run, labels: dict[str, str], theirs: str, unit: str) -> Any:
    """Each row's figure over its baseline's."""
    rows = {
        label: row
        for name, label in labels.items()
        if (row := run["rows"].get(name, {})).get("outcome") == "measured"
    }
    if not rows:
        return None
    figure = Figure(figsize=(WIDTH, 1.2 + 0.55 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for key, name, colour, shift in (
        ("value", "ringd", OURS, -0.2),
        ("baseline_value", theirs, THEIRS, 0.2),
    ):
        values = [_shown(row, key) or 0 for row in rows.values()]
        places = [i + shift for i in range(len(rows))]
        bars = axes.barh(places, values, 0.4, color=colour, label=name)
        axes.bar_label(bars, [_number(value) for value in values], padding=3)
    axes.set_yticks(range(len(rows)), list(rows))
    axes.set(xlabel=unit)
    axes.margins(x=0.08)
    axes.invert_yaxis()
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    return figure


def _calls(run: Run) -> Any:
    labels = {
        "call": "64 B, against the floor",
        "call_vs_launch": "64 B, against a launch",
        "call_4k": "4 KiB, against a launch",
        "call_64k": "64 KiB, against a launch",
    }
    return _bars(run, labels, "baseline", "p50 of a lane call, µs")


def _models(run: Run) -> Any:
    labels = {
        "search_100k": "top 10 of 100,000",
        "search_1m": "top 10 of 1,000,000",
        "mlp": "MLP",
        "lstm_2x96": "LSTM, 2 x 96",
        "lstm_3x160": "LSTM, 3 x 160",
    }
    return _bars(run, labels, "PyTorch, as one CUDA graph", "p50, µs")


def _load(run: Run) -> Any:
    titles = {"load": "one lane, echo", "load_fixed": "one lane, thread scope", "load_tcp": "TCP"}
    sweeps = {
        title: series
        for name, title in titles.items()
        if (series := run["trials"].get(name, {}).get("series"))
    }
    if not sweeps:
        return None
    figure = Figure(figsize=(WIDTH, 3.4), layout="constrained")
    panels = figure.subplots(1, len(sweeps), sharey=True, squeeze=False)[0]
    for axes, (title, series) in zip(panels, sweeps.items(), strict=True):
        offered = [point["offered_per_second"] / 1e6 for point in series]
        for name, colour in (("p50", OURS), ("p99", TAIL)):
            times = [point.get(f"{name}_us", math.nan) for point in series]
            axes.plot(offered, times, "o-", color=colour, markersize=3, label=name)
        axes.set(title=title, xlabel="offered, millions a second", yscale="log", xlim=0)
        axes.yaxis.set_major_formatter(PLAIN)
        axes.grid(axis="y", color="#e4e4e4")
    panels[0].set(ylabel="µs from when it was due")
    panels[0].legend(frameon=False)
    return figure


# A plot's file, the heading that it goes under, what it shows, and how it is drawn.
PLOTS: list[tuple[str, str, str, Callable[[Run], Any]]] = [
    ("calls", "One call", "Lane calls and their baselines", _calls),
    ("load", "Under load", "Latency against offered load", _load),
    ("models", "The built-in kernels", "The built-in kernels and PyTorch", _models),
]


def draw_plots(run: Run, page: str, folder: Path) -> str:
    matplotlib.rcParams.update(
        {
            "axes.spines.right": False,
            "axes.spines.top": False,
            "svg.fonttype": "none",
            "svg.hashsalt": "ringd",  # so that the same figures give the same file
        }
    )
    for name, heading, description, draw in PLOTS:
        if not (figure := draw(run)):
            print(f"plots/{name}.svg: not measured, and left as it was")
            continue
        figure.supxlabel(run["device"], x=0.99, ha="right", fontsize="small", color=THEIRS)
        (folder / "plots").mkdir(exist_ok=True)
        figure.savefig(folder / f"plots/{name}.svg", metadata={"Date": None})
        link = f"![{description}](plots/{name}.svg)\n\n"
        if link not in page:
            page = page.replace(f"## {heading}\n\n", f"## {heading}\n\n{link}")
    return page


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench-page", description=__doc__)
    parser.add_argument("json", type=Path)
    parser.add_argument("--into", type=Path, help="a directory to write to, instead of docs/")
    arguments = parser.parse_args()
    try:
        run = json.loads(arguments.json.read_text())
    except (OSError, ValueError) as error:
        parser.error(f"cannot read {arguments.json}: {error}")
    folder = arguments.into or PAGE.parent
    if run["engine"] != "cuda" and folder.resolve() == PAGE.parent:
        parser.error("the page is of a GPU, and this run is not; write it elsewhere with --into")

    folder.mkdir(parents=True, exist_ok=True)
    (folder / PAGE.name).write_text(draw_plots(run, fill_tables(run, PAGE.read_text()), folder))
    print(
        f"Wrote {folder / PAGE.name}. Check its prose against this run: {run['device']}, "
        f"{run['host_processors']} host processors."
    )


if __name__ == "__main__":
    main()
