"""Turn the results of compare.py into the table and the chart of docs/performance.md."""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from problems import SUITES


def peer(results, key):
    return min(results[name][key] for name in ("sklearn", "intelex") if name in results)


def table(measured):
    print("| Task | Floor (s) | Fit (s) | Peer (s) | Lead | Predict (s) | Lead | Score |")
    print("|---" * 8 + "|")
    for suite, (tasks, _) in SUITES.items():
        leads, lines = [], []
        for task in filter(measured.__contains__, tasks):
            ours = (results := measured[task])["mercer"]
            leads.append([peer(results, key) / ours[key] for key in ("fit", "predict")])
            times = ours["floor"], ours["fit"], peer(results, "fit"), ours["predict"]
            cells = [f"{seconds:.2g}" if seconds < 1 else f"{seconds:.1f}" for seconds in times]
            fit, predict = (f"{lead:.1f}x" for lead in leads[-1])
            lines.append("| " + " | ".join([task, *cells[:3], fit, cells[3], predict, f"{ours['score']:.4f}"]) + " |")
        if leads:
            print("| **{}** | | | | **{:.1f}x** | | **{:.1f}x** | |".format(suite, *np.exp(np.log(leads).mean(axis=0))))
            print(*lines, sep="\n")


def chart(tasks, path):
    figure, ax = plt.subplots(figsize=(7, 0.33 * len(tasks) + 1.2), layout="constrained")
    floors, fits = ([results["mercer"][key] for results in tasks.values()] for key in ("floor", "fit"))
    peers, names = [peer(results, "fit") for results in tasks.values()], list(tasks)
    ax.hlines(names, floors, peers, color="0.85", zorder=0)
    ax.scatter(floors, names, marker="|", s=90, color="0.3", label="floor")
    ax.scatter(fits, names, color="tab:blue", label="mercer")
    ax.scatter(peers, names, marker="s", color="tab:orange", label="faster peer")
    ax.set(xscale="log", xlabel="seconds to fit")
    ax.xaxis.set_major_formatter("{x:g}")
    ax.invert_yaxis()
    ax.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path)
    parser.add_argument("picture")
    args = parser.parse_args()
    measured = json.loads(args.json.read_text())
    table(measured)
    chart(measured, args.picture)
