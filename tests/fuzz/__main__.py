"""The long run of the random-program test: `python -m tests.fuzz --programs 5000`."""

import argparse
import concurrent.futures
import faulthandler
import functools
import os
import sys
import traceback

from tqdm import tqdm

from tests.fuzz.checks import check


def failure(device, seed):
    try:
        check(seed, device)
    except Exception as error:
        return f"seed {seed}: " + "".join(traceback.format_exception(error, limit=-4))
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=5000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    parser.add_argument("--device", default="cpu", help="cpu, gpu or gpu-sim")
    options = parser.parse_args()
    seeds, failed = range(options.first, options.first + options.programs), 0
    with concurrent.futures.ProcessPoolExecutor(
        options.processes, initializer=faulthandler.enable
    ) as workers:
        for message in tqdm(
            workers.map(functools.partial(failure, options.device), seeds), total=len(seeds), disable=None
        ):
            if message:
                failed += 1
                tqdm.write(message)
    print(f"{len(seeds) - failed} passed, {failed} failed")
    sys.exit(failed > 0)


if __name__ == "__main__":
    main()
