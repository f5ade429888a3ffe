"""Prints and draws cells."""

from itertools import groupby, product
from pathlib import Path
from statistics import geometric_mean

from matplotlib import pyplot, ticker

from cells import FAR, IN_PLACE, NEAR, OPERATIONS, OTHERS, SEVEN, Cell, contenders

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
        timed = ["MPI", *(name.split()[0] for name in contenders(setting)[::2]), "limit"]
        headings = "".join(f"{name:>9} us" for name in timed)
        names = "".join(f"{name:>15}" for name in contenders(setting))
        print(f"     bytes     peer rounds{headings}{names}")
        for c in rows:
            times = "".join(f"{ns / 1e3:12.3f}" for ns in (c.mpi_ns, *c.ours_ns[::2], c.limit_ns))
            speed_ups = "".join(f"{speed_up:14.2f}x" for speed_up in c.speed_ups)
            print(f"{c.size:10} {c.peer:>8} {c.rounds:6}{times}{speed_ups}")


def summaries(cells: list[Cell]) -> None:
    for (ranks, setting), rows in groupby(cells, lambda c: (c.ranks, c.setting)):
        print(f"\n{ranks} ranks, {setting}: geometric mean (worst cell, cells behind)")
        print(f"{'':22} cells" + "".join(f"{name:>19}" for name in contenders(setting)))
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
    """The seven collectives through C on two ranks: a row for each placement of the cores."""
    cells = [c for c in cells if c.ranks == 2 and c.operation in SEVEN]
    settings = [setting for setting in (NEAR, FAR) if any(c.setting == setting for c in cells)]
    if not settings:
        return
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "oxccl"})
    shape = (10, 0.6 + 2.8 * len(settings))
    figure, rows = pyplot.subplots(
        len(settings),
        2,
        figsize=shape,
        sharex=True,
        sharey=True,
        squeeze=False,
        layout="constrained",
    )
    for (setting, memory), panel in zip(
        product(settings, ["heap", "library"]), rows.flat, strict=True
    ):
        column = contenders(setting).index(f"C {memory}")
        for operation in SEVEN:
            line = [c for c in cells if (c.setting, c.operation) == (setting, operation)]
            panel.plot([c.size for c in line], [c.speed_ups[column] for c in line], label=operation)
        panel.axhline(1, color="black", linewidth=1)
        panel.set(xscale="log", yscale="log", title=f"{memory.capitalize()} memory, {setting}")
        panel.xaxis.set_major_formatter(ticker.EngFormatter("B"))
        panel.set_yticks([1, 2, 4, 8], ["1x", "2x", "4x", "8x"])
        panel.minorticks_off()
        panel.grid(alpha=0.3)
    figure.suptitle("Speed-up over the fastest MPI: 2 ranks, through C")
    figure.legend(
        *rows[0, 0].get_legend_handles_labels(), loc="outside right center", frameon=False
    )
    figure.savefig(path, metadata={"Date": None, "Creator": None})
