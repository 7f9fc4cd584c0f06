"""Times lurus against a scripted model, and prints a Markdown table. Linux only.

Usage: cd tests && uv run python -m bench [NAME...]
"""

import sys

from bench import endurance, interfaces, kept, large_inputs, network  # noqa: F401
from bench.harness import BENCHMARKS, scratch_user

if unknown := set(sys.argv[1:]) - BENCHMARKS.keys():
    sys.exit(f"No benchmark {', '.join(unknown)}. Choose from: {', '.join(BENCHMARKS)}")
print("| Workload | Result |\n|---|---|")
for name in sys.argv[1:] or BENCHMARKS:
    with scratch_user() as (scratch, model):
        for label, figure in BENCHMARKS[name](scratch, model):
            print(f"| {label} | {figure} |", flush=True)
