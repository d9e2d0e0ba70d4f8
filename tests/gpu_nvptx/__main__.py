"""Run the GPU tests in parts, for a host that is lent for minutes at a time.

    python -m tests.gpu_nvptx --results results.jsonl --device gpu

Each outcome is added to the file as soon as it is known. Tests that the file holds are not run again, and
none is started after `--minutes`. It exits 3 if some are left, and otherwise 1 if any has failed or crashed.
Other arguments go to pytest.
"""

import argparse
import collections
import json
import sys
import time
from pathlib import Path

import pytest

UNFINISHED = 3


class Journal:
    """A pytest plug-in. A test is noted as crashed before it starts, and its last line counts."""

    def __init__(self, path, minutes):
        self.path, self.deadline, self.wanted = path, time.monotonic() + 60 * minutes, []
        self.outcomes, self.is_broken = {}, False
        for line in path.read_text().splitlines() if path.exists() else ():
            entry = json.loads(line)
            self.outcomes[entry["test"]] = entry["outcome"]

    def note(self, test, outcome, **details):
        self.outcomes[test] = outcome
        with self.path.open("a") as file:
            print(json.dumps({"test": test, "outcome": outcome, **details}), file=file)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        self.wanted = [item.nodeid for item in items]
        items[:] = [item for item in items if item.nodeid not in self.outcomes]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item):
        self.note(item.nodeid, "crashed")
        self.reports = []
        result = yield
        worst = max(self.reports, key=lambda report: (report.failed, report.skipped))
        seconds = round(sum(report.duration for report in self.reports), 3)
        self.note(item.nodeid, worst.outcome, seconds=seconds, message=worst.longreprtext)
        if time.monotonic() >= self.deadline:
            item.session.shouldstop = "this part's time is up"
        return result

    def pytest_runtest_logreport(self, report):
        self.reports.append(report)

    def pytest_collectreport(self, report):
        self.is_broken |= report.failed


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument(
        "--results", type=Path, required=True, help="a file with a line of JSON for each outcome"
    )
    parser.add_argument("--minutes", type=float, default=7)
    options, rest = parser.parse_known_args()
    try:
        journal = Journal(options.results, options.minutes)
    except (ValueError, KeyError, TypeError):
        parser.error(f"{options.results} does not hold results of these tests. Name another file.")
    # Without a path among the arguments, pytest takes this folder.
    status = pytest.main(["-o", "testpaths=tests/gpu_nvptx", *rest], plugins=[journal])
    if journal.is_broken or not journal.wanted:
        sys.exit(int(status) or 1)
    counts = collections.Counter(
        journal.outcomes[test] for test in journal.wanted if test in journal.outcomes
    )
    left = len(journal.wanted) - counts.total()
    print(*(f"{count} {outcome}" for outcome, count in counts.items()), f"{left} left", sep=", ")
    sys.exit(UNFINISHED if left else bool(counts["failed"] or counts["crashed"]))


if __name__ == "__main__":
    main()
