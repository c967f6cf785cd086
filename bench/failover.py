"""On the 1,000 busy revisions of `fleet`, Knative's autoscaler and then one Tidebook process with every role. The
process is killed with -9 just as 16 revisions' load steps from 35 to 690, and a watch times their raises.
`restart`: it is started again at once under the same name, and the time is until the first raise; the median of three.
`takeover`: the time is until another process has raised all 16. Tidebook's second process is already running; the
median of two. Knative's is started at the kill, as two cannot share a port, and waits out the default lease of 60 s;
one trial. A standby of Knative's would count that minute from the last renewal that it saw, within about 10 s of this.
"""

from argparse import ArgumentParser, Namespace
from statistics import median

from bench import busy
from bench.figure import Figure, against

CASES = ("restart", "takeover")


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES)
    busy.add_options(parser)


def measure(options: Namespace) -> list[Figure]:
    results = busy.results(options)
    figures = []
    if "restart" in options.only:
        figures += _figures("first right decision after a restart", results.restarts_s, 1)
    if "takeover" in options.only:
        figures += _figures("another process takes over", results.takeovers_s, 0.1)
    return figures


def _figures(title: str, seconds: dict[str, list[float]], target: float) -> list[Figure]:
    return against(title, median(seconds["Tidebook"]), median(seconds["Knative"]), "s", target)
