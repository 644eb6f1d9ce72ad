"""Runs the benchmarks: `python -m bench [TOPIC...]`. A topic is a module here with a `measure` function."""

import argparse
import importlib
import pkgutil
import subprocess
import sys
from pathlib import Path

from bench.figures import Options

NOT_TOPICS = {"__main__", "figures"}
ONLY_BY_NAME = {"chaos", "lifetimes"}


def main() -> int:
    modules = pkgutil.iter_modules([str(Path(__file__).parent)])
    topics = [module.name for module in modules if not module.ispkg and module.name not in NOT_TOPICS]
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument(
        "topics",
        nargs="*",
        metavar="TOPIC",
        help=f"any of {', '.join(topics)}; default all but {' and '.join(sorted(ONLY_BY_NAME))}",
    )
    parser.add_argument("--trace", type=Path, help="folder of Alibaba's openb trace, for `packing`")
    parser.add_argument("--scale", type=float, default=1.0, help="shrink the runs, for profiling")
    parser.add_argument("--kills", type=int, help="how often `chaos` kills the leader; default 50")
    arguments = parser.parse_args()
    if arguments.kills is not None and arguments.kills < 1:
        parser.error("--kills must be at least 1")
    if unknown := set(arguments.topics) - set(topics):
        parser.error(f"no such topic: {', '.join(sorted(unknown))}")

    chosen = arguments.topics or [each for each in topics if each not in ONLY_BY_NAME]
    run = _measure if len(chosen) == 1 else _measure_in_subprocess
    met = [run(topic, Options(arguments.trace, arguments.scale, arguments.kills)) for topic in chosen]
    return 0 if all(met) else 1


def _measure(topic: str, options: Options) -> bool:
    """Prints a topic's figures, and returns whether every one meets its target."""
    print(f"\n## {topic}", flush=True)
    missed = False
    for figure in importlib.import_module(f"bench.{topic}").measure(options):
        print(figure, flush=True)
        missed |= figure.missed
    return not missed


def _measure_in_subprocess(topic: str, options: Options) -> bool:
    """Runs a topic in its own process, so that its memory does not count in the peaks of the next."""
    flags = [f"--scale={options.scale}", *([f"--trace={options.trace}"] if options.trace else [])]
    flags += [f"--kills={options.kills}"] if options.kills else []
    return subprocess.run([sys.executable, "-m", "bench", topic, *flags]).returncode == 0


if __name__ == "__main__":
    sys.exit(main())
