"""Runs the benchmarks that are named, or all of them.

A benchmark is a module here. Its docstring is its method, and `measure(options)` returns its figures. It may have
`add_options(parser)` to declare its flags, and `check(options)` to refuse them before anything has run.
"""

import argparse
import importlib
import itertools
import sys
import time
from contextlib import redirect_stdout
from types import ModuleType
from typing import NoReturn

from msgspec import json

from bench.figure import Figure

NAMES = (
    "reaction",
    "wake",
    "fleet",
    "signals",
    "hpa",
    "assess",
    "failover",
    "overload",
    "gateway",
    "rollout",
    "audit",
    "history",
    "pool",
    "simulate",
    "policies",
    "fidelity",
    "faults",
    "soak",
)
# The name `ratios` stands for these, which set Tidebook against a peer in the same run.
RATIOS = ("reaction", "wake", "fleet", "failover", "overload", "history", "pool", "simulate")


def main() -> None:
    words = list(itertools.takewhile(lambda word: not word.startswith("-"), sys.argv[1:]))
    if unknown := set(words) - {*NAMES, "ratios"}:
        _refuse(f"There is no benchmark {min(unknown)!r}.")
    wanted = {*words, *RATIOS} if "ratios" in words else words or NAMES
    modules = {name: importlib.import_module(f"bench.{name}") for name in NAMES if name in wanted}
    figures = []
    methods = {}
    for name, options in _parse(modules, sys.argv[1 + len(words) :]).items():
        began = time.monotonic()
        with redirect_stdout(sys.stderr):
            found = modules[name].measure(options)
            print(f"{name} took {time.monotonic() - began:.0f} s")
        figures += found
        methods[name] = modules[name].__doc__.strip()
        if not options.json:
            print(f"\n{name}: {methods[name]}\n", *map(_line, found), sep="\n", flush=True)
    if options.json:
        print(json.encode({"figures": figures, "methods": methods}).decode())
    sys.exit(any(each.met is False for each in figures))


def _parse(modules: dict[str, ModuleType], flags: list[str]) -> dict[str, argparse.Namespace]:
    """Each benchmark takes the flags that it knows."""
    if len(modules) > 1 and any(flag.partition("=")[0] in ("--only", "--help", "-h") for flag in flags):
        _refuse("--only and --help go with one benchmark.")
    parsed = {}
    unused = flags
    for name, module in modules.items():
        parser = argparse.ArgumentParser(f"python -m bench {name}", description=module.__doc__, allow_abbrev=False)
        parser.add_argument("--json", action="store_true", help="print one JSON object")
        parser.set_defaults(benchmarks=list(modules))
        getattr(module, "add_options", lambda _: None)(parser)
        parsed[name], others = parser.parse_known_args(flags)
        unused = [flag for flag in unused if flag in others]
    if unused:
        _refuse(f"None of these benchmarks takes {unused[0]}.")
    for name, module in modules.items():
        getattr(module, "check", lambda _: None)(parsed[name])
    return parsed


def _refuse(message: str) -> NoReturn:
    print(f"{message}\nusage: python -m bench [ratios|{'|'.join(NAMES)}]... [--json]", file=sys.stderr)
    sys.exit(2)


def _line(figure: Figure) -> str:
    decimals = 3 if figure.value < 1000 and figure.value % 1 else 0
    line = f"  {figure.name}: {figure.value:,.{decimals}f} {figure.unit}"
    if figure.met is None:
        return line
    return f"{line}  (target {figure.target:g}: {'met' if figure.met else 'MISSED'})"


if __name__ == "__main__":
    main()
