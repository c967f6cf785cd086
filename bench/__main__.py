"""Runs one benchmark, or all of them.

A benchmark is a module here. Its docstring is its method, `measure(options)` returns its figures, and
`add_options(parser)`, if it has one, declares its flags.
"""

import argparse
import importlib
import sys
from contextlib import redirect_stdout

from msgspec import json

NAMES = (
    "reaction",
    "wake",
    "fleet",
    "signals",
    "failover",
    "gateway",
    "audit",
    "history",
    "pool",
    "policies",
    "fidelity",
    "faults",
    "soak",
)


def main() -> None:
    if sys.argv[1:2] and sys.argv[1] not in (*NAMES, "--json"):
        print(f"usage: python -m bench [{'|'.join(NAMES)}] [--json]", file=sys.stderr)
        sys.exit(2)
    names = [name for name in NAMES if name in sys.argv[1:2]] or NAMES
    figures, methods = [], {}
    for name in names:
        module = importlib.import_module(f"bench.{name}")
        parser = argparse.ArgumentParser(f"python -m bench {name}", description=module.__doc__)
        parser.add_argument("--json", action="store_true", help="print one JSON object")
        getattr(module, "add_options", lambda _: None)(parser)
        options = parser.parse_args(sys.argv[1 + (len(names) == 1) :])
        with redirect_stdout(sys.stderr):
            found = module.measure(options)
        figures, methods[name] = figures + found, module.__doc__.strip()
        if not options.json:
            print(f"\n{name}: {methods[name]}\n")
            for each in found:
                decimals = 3 if each.value < 1000 and each.value % 1 else 0
                verdict = "" if each.met is None else f"  (target {each.target:g}: {'met' if each.met else 'MISSED'})"
                print(f"  {each.name}: {each.value:,.{decimals}f} {each.unit}{verdict}")
    if options.json:
        print(json.encode({"figures": figures, "methods": methods}).decode())
    sys.exit(any(each.met is False for each in figures))


if __name__ == "__main__":
    main()
