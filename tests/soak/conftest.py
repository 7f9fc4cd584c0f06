import collections


def pytest_terminal_summary(terminalreporter):
    """Add up the counts that the oracle's tests record, in whichever worker they ran."""
    totals = collections.defaultdict(collections.Counter)
    for report in (*terminalreporter.getreports("passed"), *terminalreporter.getreports("failed")):
        for name, counts in report.user_properties:
            if name.startswith("oracle"):
                totals[name].update(counts)
    for name, counts in totals.items():
        terminalreporter.section(name)
        terminalreporter.line(", ".join(f"{kind} {n}" for kind, n in sorted(counts.items())))
