"""`make simulate`: runs a range of seeds, or replays one and tells its story."""

import argparse
import gc
import json
import sys
import time
import traceback
from collections import Counter
from pathlib import Path

from tests.simulation.world import World


def main():
    parser = argparse.ArgumentParser(prog="make simulate", description=__doc__)
    add = parser.add_argument
    add("--seeds", type=int, default=10_000, help="how many (default: 10000)")
    add("--first", type=int, default=0, help="the first seed (default: 0)")
    add("--results", type=Path, help="a line is added for each seed, and those in it are skipped")
    add("--stop-after", type=int, default=20, metavar="FAILURES")
    add("--replay", type=int, metavar="SEED", help="print what happens under this seed")
    options = parser.parse_args()
    if options.replay is not None:
        return replay(options.replay)
    seeds, results = range(options.first, options.first + options.seeds), {}
    if options.results:
        try:
            earlier = earlier_results(options.results)
        except (OSError, ValueError) as error:
            parser.error(f"cannot use {options.results}: {error}")
        results = {result["seed"]: result for result in earlier if result["seed"] in seeds}
    gc.freeze()
    gc.set_threshold(50_000)
    failure_count = 0
    for seed in (seed for seed in seeds if seed not in results):
        result = results[seed] = try_seed(seed)
        if options.results:
            with options.results.open("a") as file:
                print(json.dumps(result), file=file)
        if result["failure"]:
            print(f"Seed {seed}: {result['failure']}", flush=True)
            if (failure_count := failure_count + 1) == options.stop_after:
                break
    return summarise(list(results.values()))


def earlier_results(path):
    """Creates the file, and drops a last line that was cut short."""
    with path.open("a+b") as file:
        file.seek(0)
        content = file.read()
        whole = content[: content.rfind(b"\n") + 1]
        results = [json.loads(line) for line in whole.splitlines()]
        if content[len(whole) :].startswith(b"{"):
            file.truncate(len(whole))
        return results


def try_seed(seed):
    began, world, failure = time.process_time(), World(seed), None
    try:
        world.run()
    except Exception as error:
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        failure = f"{type(error).__name__}: {error}".splitlines()[0]
    return {
        "seed": seed,
        "failure": failure,
        "digest": None if failure else world.digest(),
        "cpu_s": round(time.process_time() - began, 3),
        "simulated_s": round(world.kernel.now, 1),
        "reached": sorted(world.reached),
    }


def summarise(results):
    failed = [result["seed"] for result in results if result["failure"]]
    for what, count in Counter(w for result in results for w in result["reached"]).most_common():
        print(f"{count:7} {what}")
    cpu_s, simulated_s = (sum(r[key] for r in results) for key in ("cpu_s", "simulated_s"))
    print(f"{len(results)} seeds: {simulated_s / 3600:.2f} simulated hours in {cpu_s:.0f} CPU-s.")
    print(f"Failed: {failed}. Look into one with --replay SEED." if failed else "None failed.")
    return bool(failed)


def replay(seed):
    world, failure = World(seed), None
    try:
        world.run()
    except Exception:
        failure = traceback.format_exc()
    print(world.plan)
    for at, event in sorted(world.notes + world.history.events, key=lambda entry: entry[0]):
        print(f"{at:8.4f} {event}")
    print(failure or f"Passed, with digest {world.digest()}.")
    return bool(failure)


if __name__ == "__main__":
    sys.exit(main())
