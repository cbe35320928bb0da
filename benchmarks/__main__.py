"""Times the shipped specs beside their peers, and redoes the tables and the chart in the docs."""

import argparse
import math
import sys
from pathlib import Path

from benchmarks import report, results
from benchmarks.results import ROOT, SUITES

_SAVED = ROOT / "benchmarks" / "results.json"
_PAGE = ROOT / "docs" / "performance.md"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"of {', '.join(SUITES)}; by default, all")
    add("--entries", type=Path, metavar="DIR", help="a folder of leaderboard entries to time too")
    add("--json", type=Path, metavar="FILE", help="the saved figures; other suites' are kept")
    add("--page", type=Path, metavar="FILE", help="the Markdown file to update")
    add("--skip", action="append", default=[], metavar="WORD", help="omit columns named with it")
    add("--seconds", type=float, default=math.inf, help="start no row after so long")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--report-only", action="store_true", help="write the docs from the saved figures")
    mode("--measure-only", action="store_true", help="save the figures, and leave the docs")
    mode(
        "--dry-run", action="store_true", help="try every column on the `test` lines, on any device"
    )
    return parser


def main(argv: list[str] | None = None) -> int:
    """1 if one of our kernels failed to run or missed its tolerance."""
    parser = _parser()
    args = parser.parse_args(argv)
    if unknown := set(args.names) - set(SUITES):
        parser.error(f"no suite is named {min(unknown)}; choose from {', '.join(SUITES)}")
    if args.entries and not args.entries.is_dir():
        parser.error(f"{args.entries} is not a folder")
    # A dry run's figures mean nothing, so they go only where they are asked for.
    saved = args.json or (None if args.dry_run else _SAVED)
    page = args.page or (None if args.dry_run or args.measure_only else _PAGE)
    if args.report_only and not (saved and saved.is_file()):
        parser.error(f"{saved} does not exist")
    try:
        figures = results.load(saved) if saved and saved.is_file() else {}
    except ValueError as error:
        parser.error(f"{saved} is not a file of saved figures: {error}")
    names = list(dict.fromkeys(args.names)) or list(SUITES)
    if not args.report_only:
        import torch

        from benchmarks import runner, suites

        if not (args.dry_run or torch.cuda.is_available()):
            parser.error("timing needs a GPU; --dry-run and --report-only do without")
        options = suites.Options(args.entries, tuple(args.skip), args.dry_run, args.seconds)
        runner.run(names, options, figures, saved)
    print("\n\n".join(report.sections(figures).values()))
    if page:
        report.write(figures, page)
    rows = [row for name in names if name in figures for row in figures[name].rows]
    return int(any(cell.problem for row in rows for cell in row.cells.values() if cell.ours))


if __name__ == "__main__":
    sys.exit(main())
