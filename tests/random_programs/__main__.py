"""Checks a range of seeds, each in a process that may crash, and prints what fails, shrunk."""

import argparse
import faulthandler
import functools
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from cpu.guard_pages import guard_pages

from random_programs import Tally, check, generate, shrink


def failure(case, target, tally=None):
    try:
        check(case, target, tally=tally)
    except Exception as error:
        return error
    return None


def prepare(guard):
    faulthandler.enable()
    if guard:
        guard_pages().start()


def examine(seed, target, kind):
    case, tally = generate(seed, **kind), Tally()
    error = failure(case, target, tally)
    if error is None:
        return tally, None
    case = shrink(case, lambda smaller: type(failure(smaller, target)) is type(error))
    return tally, f"{case}\n{''.join(traceback.format_exception(failure(case, target), limit=-3))}"


def main():
    parser = argparse.ArgumentParser(prog="python -m random_programs", description=__doc__)
    parser.add_argument("seeds", nargs="+", help="numbers, and ranges such as 0:10000")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--guard", action="store_true", help="put unreadable pages around buffers")
    parser.add_argument("--state", action="store_true", help="run programs with state in sessions")
    parser.add_argument("--control", action="store_true", help="give each program control flow")
    arguments = parser.parse_args()
    kind = {"stateful": arguments.state, "with_control_flow": arguments.control}
    bounds = [[int(end) for end in text.split(":")] for text in arguments.seeds]
    seeds = [seed for ends in bounds for seed in (range(*ends) if len(ends) > 1 else ends)]
    start = functools.partial(
        ProcessPoolExecutor, 1, initializer=prepare, initargs=[arguments.guard]
    )
    worker, total, failed = start(), Tally(), []
    for done, seed in enumerate(seeds, 1):
        try:
            tally, report = worker.submit(examine, seed, arguments.target, kind).result()
        except BrokenProcessPool:
            worker, tally, report = start(), Tally(), f"{generate(seed, **kind)}\ncrashed"
        total = Tally(*(vars(total)[name] + int(count) for name, count in vars(tally).items()))
        if report:
            failed.append(seed)
            print(report, flush=True)
        if done % 250 == 0 or done == len(seeds):
            print(f"{done} programs, of which {len(failed)} failed: {failed}. {total}", flush=True)
    worker.shutdown()
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
