"""A short, seeded run of every target, which needs no fuzzer."""

import random
import re

import pytest

import fuzz
from fuzz import batch, journals, protocol
from fuzz.files import saved
from fuzz.guard import cpu_limit
from fuzz.journals import records_in
from fuzz.mutation import Mutator
from lurus.batch.state import StateFile
from lurus_server.daemon.parser import Rejected, RequestParser

MUTATIONS = 400


@pytest.mark.parametrize("name", fuzz.TARGETS)
def test_seeds_and_their_mutations(name):
    target, dice = fuzz.load(name), random.Random(1)
    assert target.SEEDS.keys() == target.PARTS.keys()
    seeds = fuzz.seeds(target)
    # Not the dictionary of the long run, with which every edit of the source would pick new inputs.
    words = re.findall(r"[\w.-]+", b" ".join(seeds).decode(errors="replace"))
    mutator = Mutator(sorted(set(words)), seeds)
    for data in [*seeds, *(mutator.mutate(dice.choice(seeds), dice) for _ in range(MUTATIONS))]:
        try:
            with cpu_limit(fuzz.HANG_SECONDS):
                fuzz.check(target, data)
        except BaseException as error:
            error.add_note(f"The input: {data!r}")
            raise


def test_stored_seeds_are_valid():
    """A refusal satisfies a target, so an outdated seed would leave the deeper code unfuzzed."""
    for seed in journals.SEEDS["journal"]:
        assert records_in(seed)
    found = []
    for seed in batch.SEEDS["state"]:
        with StateFile(str(saved("state", seed.encode()))) as state:
            found.append(state.success("a") is not None)
    assert found == [True, True, True, False]
    for seed in protocol.SEEDS["lines"][:-1]:
        assert not isinstance(RequestParser().parse(seed.encode()), Rejected)
