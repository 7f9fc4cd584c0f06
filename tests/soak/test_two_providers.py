"""Sessions whose two providers fail in turn. Both servers judge every history that they get."""

import collections
import itertools
import random
import re
import threading

import pytest

from support.daemon import of_kind, said
from support.model_server import Call, HttpError, Reply
from support.two_providers import FIRST, PRICES, SECOND

AT_ONCE = {"retry-after-ms": "1"}
FAILURES = [
    HttpError(402),
    HttpError(402, headers={"retry-after-ms": "30"}),
    HttpError(404),
    HttpError(429, headers={"retry-after": "3600"}),
    HttpError(429, headers=AT_ONCE),
    HttpError(529, headers=AT_ONCE),
    HttpError(500, headers=AT_ONCE),
]


class Providers:
    """One of the two is down for each session. Which one changes only after an answer.

    The ledger holds what each session was charged. Every fragment and call is unique.
    """

    def __init__(self, seed):
        self.ledger = collections.Counter()
        self.fragments, self.commands = [], []
        self._seed, self._numbers, self._lock = seed, itertools.count(), threading.Lock()
        self._dice, self._down, self._troubled = {}, {}, set()

    def script(self, provider):
        def answer(request):
            with self._lock:
                return self._answer(provider, request)

        return answer

    def _answer(self, provider, request):
        session = int(re.search(rb"session-(\d+)", request.raw)[1])
        dice = self._dice.setdefault(session, random.Random(f"{self._seed}/{session}"))
        down, failure = self._down.get(session, (None, None))
        if provider == down:
            self._troubled.add(session)
            return failure
        n = next(self._numbers)
        given, produced, cached = dice.randint(500, 900), dice.randint(1, 99), dice.randint(0, 400)
        price = PRICES[provider]
        self.ledger[session] += (given - cached) * price["input"] + produced * price["output"]
        self.ledger[session] += cached * price["cacheRead"]
        reply = Reply(thinking=f"Thought {n}.", usage=(given, produced), cached=cached)
        if not request.tools:
            reply.text = f"Notes of session-{session}."
            return reply
        reply.text = f"<{n}>"
        self.fragments.append(reply.text)
        if session not in self._troubled and dice.random() < 0.25:
            # It goes down in mid-answer. The other has not failed in this turn, and must finish.
            self._troubled.add(session)
            reply.ending = "length"
            self._down[session] = provider, dice.choice(FAILURES)
            return reply
        self._troubled.discard(session)
        if dice.random() < 0.6:
            self._down[session] = provider, dice.choice(FAILURES)
        if (roll := dice.random()) < 0.1 and "Agent" in request.tools:
            reply.calls = [Call("Agent", {"prompt": f"Task {n} of session-{session}."})]
        elif roll < 0.55:
            self.commands.append(str(n))
            reply.calls = [Call("Bash", {"command": f"echo {n} >> ran; seq {n} {n + 2000}"})]
        return reply


@pytest.mark.timeout(3600)
def test_every_prompt_finishes_and_the_bill_is_exact(pair, size):
    seeds, sessions, prompts = size((1, 4, 6), (8, 8, 16))
    seen = collections.Counter()
    pair.providers["second"]["contextWindow"] = 9000  # so that a change of model compacts
    pair.settings(fallbackModels=[SECOND])
    for seed in range(seeds):
        providers = Providers(seed)
        pair.first.script, pair.second.script = map(providers.script, ("first", "second"))
        ran = pair.scratch.write("ran", "")
        daemon = pair.scratch.daemon("--no-session", "--unattended", "--allow", "Bash")
        ids = [daemon.request("session_start")["sessionId"] for _ in range(sessions)]
        for _, (number, id_) in itertools.product(range(prompts), enumerate(ids)):
            daemon.send("prompt", text=f"Go on with session-{number}.", sessionId=id_)
        dones = [daemon.next("done") for _ in range(sessions * prompts)]
        assert daemon.finish() == 0

        assert [done["error"] for done in dones if done["status"] != "success"] == []
        for number, id_ in enumerate(ids):
            own = [done for done in dones if done["sessionId"] == id_]
            bill = pytest.approx(providers.ledger[number] / 1e6, abs=1e-9)
            assert (sum(done["costUsd"] for done in own), own[-1]["sessionCostUsd"]) == (bill, bill)
        events = daemon.events
        heard = said(events) + "".join(
            e["text"] for e in of_kind(events, "assistant/subagent_text")
        )
        assert sorted(re.findall("<.*?>", heard)) == sorted(providers.fragments)
        assert sorted(ran.read_text().split()) == sorted(providers.commands)
        seen.update(each["model"] for each in of_kind(events, "system/turn_complete"))
        seen.update(
            each.get("code", each["subtype"]) for each in events if each["type"] == "system"
        )
    print(seeds * sessions * prompts, "prompts:", dict(seen))
    assert all(
        seen[each] for each in (FIRST, SECOND, "model_fallback", "model_returned", "compacted")
    )
