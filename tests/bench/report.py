"""Prints and draws cells."""

from itertools import groupby
from pathlib import Path
from statistics import geometric_mean

from matplotlib import pyplot, ticker

from cells import CONTENDERS, IN_PLACE, OPERATIONS, OTHERS, SEVEN, Cell

GROUPS = {
    **{operation: [operation] for operation in OPERATIONS},
    "the seven collectives": SEVEN,
    "gather to ping_pong": OTHERS,
    "in place": IN_PLACE,
}


def tables(cells: list[Cell]) -> None:
    for (ranks, setting, operation), rows in groupby(
        cells, lambda c: (c.ranks, c.setting, c.operation)
    ):
        print(f"\n{operation}, f32, {ranks} ranks, {setting}")
        names = "".join(f"{name:>13}" for name in CONTENDERS)
        print(f"     bytes     peer rounds      MPI us     Rust us        C us    limit us{names}")
        for c in rows:
            times = "".join(f"{ns / 1e3:12.3f}" for ns in (c.mpi_ns, *c.ours_ns[::2], c.limit_ns))
            speed_ups = "".join(f"{speed_up:12.2f}x" for speed_up in c.speed_ups)
            print(f"{c.size:10} {c.peer:>8} {c.rounds:6}{times}{speed_ups}")


def summaries(cells: list[Cell]) -> None:
    for (ranks, setting), rows in groupby(cells, lambda c: (c.ranks, c.setting)):
        print(f"\n{ranks} ranks, {setting}: geometric mean (worst cell, cells behind)")
        print(f"{'':22} cells" + "".join(f"{name:>19}" for name in CONTENDERS))
        everything = list(rows)
        for title, operations in GROUPS.items():
            chosen = [c for c in everything if c.operation in operations]
            if {c.operation for c in chosen} == set(operations):
                columns = zip(*(c.speed_ups for c in chosen), strict=True)
                figures = (
                    f"{geometric_mean(each):.2f} ({min(each):.2f}, {sum(x < 1 for x in each):2})"
                    for each in columns
                )
                print(f"{title:22} {len(chosen):5}" + "".join(f"{one:>19}" for one in figures))


def plot(cells: list[Cell], path: Path) -> None:
    """The seven collectives through C on two ranks, in the setting that has the most cells."""
    cells = [c for c in cells if c.ranks == 2 and c.operation in SEVEN]
    if not cells:
        return
    settings = [c.setting for c in cells]
    setting = max(settings, key=settings.count)
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "oxccl"})
    figure, panels = pyplot.subplots(1, 2, figsize=(10, 3.8), sharey=True, layout="constrained")
    for panel, memory in zip(panels, ["heap", "library"], strict=True):
        column = CONTENDERS.index(f"C {memory}")
        for operation, rows in groupby(
            (c for c in cells if c.setting == setting), lambda c: c.operation
        ):
            panel.plot(
                *zip(*((c.size, c.speed_ups[column]) for c in rows), strict=True), label=operation
            )
        panel.axhline(1, color="black", linewidth=1)
        panel.set(xscale="log", yscale="log", title=f"{memory.capitalize()} memory")
        panel.xaxis.set_major_formatter(ticker.EngFormatter("B"))
        panel.set_yticks([0.5, 1, 2, 4], ["0.5x", "1x", "2x", "4x"])
        panel.minorticks_off()
        panel.grid(alpha=0.3)
    figure.suptitle(f"Speed-up over the fastest MPI: 2 ranks, through C, {setting}")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
