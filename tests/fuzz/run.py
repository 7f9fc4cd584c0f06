"""Fuzzes one target for long, guided by coverage.

    PYTHONPATH=tests uv run --with atheris python -m fuzz.run TARGET FOLDER [SECONDS]

TARGET may name some of its parts alone, as in `servers:limits,listed`. SECONDS are those of CPU.
FOLDER keeps the corpus from run to run, and under `failures/` the shortest input for each way of
failing, with its traceback. A failure does not end the run; the exit code is 1 if there was any.
Once it is mended, add its input to `test_failures.py`.
"""

import os
import random
import sys
import time
import traceback
from pathlib import Path

import atheris

import fuzz
from fuzz.guard import Stopped, cpu_limit
from fuzz.mutation import Mutator, dictionary

MAX_INPUT_BYTES = 16 * 1024
MAX_INPUT_CPU_SECONDS = 1
_HANG_SECONDS = 300  # for native code, which no signal handler interrupts
_RAISERS = ("_too_slow", "_audit")
_FORBIDDEN = ("socket.", "subprocess.", "os.system", "os.exec", "os.fork", "os.posix_spawn")


def _audit(event, _):
    if event.startswith(_FORBIDDEN):
        raise Stopped(f"parsing led to {event}")


class Run:
    def __init__(self, target, folder, seconds):
        self._target = target
        self._failures = folder / "failures"
        self._failures.mkdir(exist_ok=True)
        self._shortest = {}
        self._executions = 0
        self._seconds = seconds
        self._began = time.monotonic(), time.process_time()

    def one(self, data):
        self._executions += 1
        try:
            with cpu_limit(MAX_INPUT_CPU_SECONDS):
                fuzz.check(self._target, data)
        except (Exception, Stopped) as error:
            self._keep(data, error)
        if time.process_time() - self._began[1] > self._seconds:
            self._end()

    def _keep(self, data, error):
        frames = traceback.extract_tb(error.__traceback__)
        ours = [f for f in frames if "/lib/" not in f.filename and f.name not in _RAISERS]
        last = ours[-1]
        name = f"{type(error).__name__}-{Path(last.filename).stem}-{last.lineno}"
        if len(data) < self._shortest.get(name, sys.maxsize):
            self._shortest[name] = len(data)
            (self._failures / name).write_bytes(data)
            report = "".join(traceback.format_exception(error, limit=-8))
            (self._failures / f"{name}.txt").write_text(report, errors="replace")

    def _end(self):
        wall, cpu = time.monotonic() - self._began[0], time.process_time() - self._began[1]
        print(f"{self._executions:,} executions in {wall:.0f} s, with {cpu:.0f} s of CPU")
        print(f"Failures: {', '.join(self._shortest) or 'none'}", flush=True)
        os._exit(bool(self._shortest))  # libFuzzer takes any other way out for a crash


def main(name, folder, seconds="600"):
    name, _, parts = name.partition(":")
    with atheris.instrument_imports(include=["lurus", "lurus_protocol", "lurus_server"]):
        target = fuzz.load(name)
    if parts:
        target.PARTS = {part: target.PARTS[part] for part in parts.split(",")}
        target.SEEDS = {part: target.SEEDS[part] for part in target.PARTS}
    corpus = Path(folder, "corpus")
    corpus.mkdir(parents=True, exist_ok=True)
    seeds = fuzz.seeds(target)
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    mutator = Mutator(dictionary(target.SOURCES), seeds)

    def mutate(data, max_size, seed):
        dice = random.Random(seed)
        if dice.random() < 0.75:
            return mutator.mutate(data, dice)[:max_size]
        part, _, body = data.partition(b"\n")
        return (part + b"\n" + atheris.Mutate(body, max_size))[:max_size]

    sys.addaudithook(_audit)
    flags = [f"-max_len={MAX_INPUT_BYTES}", f"-timeout={_HANG_SECONDS}", "-cross_over=0"]
    flags.append("-entropic_scale_per_exec_time=1")  # or a few long inputs take all the time
    arguments = [sys.argv[0], *flags, f"-artifact_prefix={folder}/", str(corpus)]
    atheris.Setup(arguments, Run(target, Path(folder), float(seconds)).one, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
