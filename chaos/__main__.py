"""`python -m chaos [--stores ...] [--kills N] [--jobs N] [--seed N] [--sabotage]`"""

import argparse
import asyncio
import sys
from collections import Counter

from chaos.run import run

STORES = ["sqlite", "redis", "postgres"]

parser = argparse.ArgumentParser()
parser.add_argument("--stores", nargs="+", choices=STORES, default=STORES)
parser.add_argument("--kills", type=int, default=200)
parser.add_argument("--jobs", type=int, default=100_000, help="acknowledged jobs, at least")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--sabotage", action="store_true", help="answer before storing; must fail")
options = vars(parser.parse_args())
failed = False
for store in options.pop("stores"):
    ledger, violations = asyncio.run(run(store, **options))
    faults = Counter(fault.kind for fault in ledger.faults)
    print(
        f"{store}: {len(ledger.acknowledged):,} jobs acknowledged, {len(ledger.refused):,} refused,"
        f" {len(ledger.repeats()):,} repeat runs, {len(ledger.ticks):,} ticks\n"
        f"  faults: {', '.join(f'{count} {kind}' for kind, count in faults.most_common())}"
    )
    recoveries = ledger.recoveries()
    for deaths in sorted({deaths for _, deaths in recoveries}):
        times = [seconds for seconds, met in recoveries if met == deaths]
        print(f"  slowest of {len(times):,} replays after {deaths} death(s): {max(times):.2f} s")
    for promise, cases in violations.items():
        print(f"  FAILED, {promise}: {len(cases):,}, such as {cases[:5]}")
    print("  the ledger is broken" if violations else "  the ledger is clean", flush=True)
    failed |= bool(violations)
sys.exit(failed)
