"""A model behind an HTTP API, in any of the formats."""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, NamedTuple

from lurus_server.core.conversation import Epoch
from lurus_server.models import families
from lurus_server.models.abilities import abilities_of
from lurus_server.models.base import Listener, ModelError, Options, Reply
from lurus_server.models.endpoint import Endpoint
from lurus_server.models.failures import Refusal
from lurus_server.models.families import Reasoning
from lurus_server.models.formats import load_format
from lurus_server.models.formats.parsing import StreamParser
from lurus_server.models.formats.transcript import Transcript, merged
from lurus_server.models.listing import ServedWindow
from lurus_server.models.prices import ModelInfo, flat_price, own_prices
from lurus_server.models.providers import OLLAMA_WINDOW, can_search, quirks_of

if TYPE_CHECKING:
    from lurus_protocol.common import Usage

Setting = tuple[bool, str]  # thinking and effort

UNKNOWN_WINDOW = 128_000
WORKING_WINDOW = 200_000
WORKING_OUTPUT = 32_000
_UNKNOWN_OUTPUT = 16_000

_STALE_OPAQUE = (
    "different conversation", "signature", "encrypted_content", "encrypted content",
    "cannot be modified", "without its required",
)  # fmt: skip
_IMAGE_WORDS = ("image", "multimodal", "vision ")
_REASONING_WORDS = ("reasoning", "thinking", "effort")


class _Switched(Exception):
    """The server turned out to be Ollama, so the request is to be made in its own format."""


class Backend(NamedTuple):
    """Where a model is served, and the sources of its price and context window."""

    endpoint: Endpoint
    model: str  # the name that requests carry
    info: ModelInfo
    served: ServedWindow | None = None


class RemoteModel:
    """A model behind an HTTP API, which learns from refusals what its provider does not take.

    A refusal that names something dispensable (a quirk, stale signatures, images, the fields for
    reasoning) makes the model leave that out, and is raised as retryable. Leaving out is on trial
    until a request succeeds: if the next one is refused too, it is undone.
    """

    def __init__(
        self,
        name: str,
        backend: Backend,
        find_ollama: Callable[[], Awaitable[Backend | None]] | None = None,
    ) -> None:
        """Use `backend`, or what `find_ollama` gives if the server first answers as Ollama."""
        self.name, self.provider = name, backend.endpoint.provider.name
        self.abilities = abilities_of(name)
        self._find_ollama = find_ollama
        self._answered = False
        self._use(backend)

    def _use(self, backend: Backend) -> None:
        self._endpoint, self._model, self._info, self._served = backend
        self._provider = self._endpoint.provider
        self._format = load_format(self._provider.api)
        self._quirks = quirks_of(self._provider, self._model)
        chosen_limit = self._provider.settings.get("maxOutputTokens")
        self._limit = chosen_limit or families.output_limit(self._model)
        self._instead: dict[Setting, Reasoning] = {}  # of what the provider refused
        self._untried: set[Setting] = set()  # no request has succeeded with these yet

    @property
    def acts_as(self) -> str:
        return f"ollama/{self._model}" if self._provider.api == "ollama" else self.name

    async def stream(self, epoch: Epoch, options: Options, listener: Listener) -> Reply:
        try:
            return await self._stream(epoch, options, listener)
        except _Switched:
            return await self._stream(epoch, options, listener)

    async def _check_for_ollama(self, sent_as: str, start: bytes) -> None:
        """Drop an answer from Ollama's Chat Completions, which may rest on a part of the prompt."""
        if b'"fp_ollama"' not in start:
            return
        if self._find_ollama:
            found, self._find_ollama = await self._find_ollama(), None
            if found:
                self._use(found)
        if self._provider.api != sent_as:
            raise _Switched

    async def _stream(self, epoch: Epoch, options: Options, listener: Listener) -> Reply:
        self._info.prepare()
        await self._endpoint.prepare()
        await self._learn_window(options)
        reasoning = self._reasoning(options, listener)
        transcript = self._transcript(epoch, options, listener)
        extra = merged(reasoning.fields, self._provider.settings.get("extraBody", {}))
        if self._provider.api == "ollama":
            extra = merged({"options": {"num_ctx": self._window}}, extra)
        body = transcript.body(options, self._allowed_output(options), extra)
        parser = self._parser()
        size, path = parser.size, self._provider.path or self._format.path
        inspect = functools.partial(self._check_for_ollama, self._provider.api)
        try:
            await self._endpoint.exchange(path, body, parser, listener, inspect)
        except Refusal as refusal:
            if refusal.code == "context_overflow" and self._served:
                await self._served.wait()
            elif refusal.advice:
                pass  # the model's answer was at fault, not the request
            elif parser.size == size and self._adapt(refusal, epoch, reasoning, options, listener):
                # The caller sends it again, so that it is announced and counted like any retry.
                refusal.retryable, refusal.retry_after = True, refusal.retry_after or 0
            elif refusal.code == "model_rejected":  # whatever was left out was not the cause
                epoch.encoded = transcript.fuller or transcript
                if (setting := _setting(options)) in self._untried:
                    self._untried.remove(setting)
                    del self._instead[setting]
            raise
        except ModelError as error:
            # An address that has worked is no typing mistake.
            error.outage = self._answered and error.code == "connection_failed"
            raise
        transcript.fuller, self._answered = None, True
        self._untried.discard(_setting(options))
        for notice in parser.notices:
            listener.notice(*notice)
        return await self._priced(parser.reply(transcript.call_ids), parser.searches)

    async def _learn_window(self, options: Options) -> None:
        if options.max_mode:  # the only request that depends on the whole window
            await self._info.wait()
        if self._served and self._answered:  # so that a single request stays a single one
            self._served.prepare()
        elif self._served and (options.max_mode or self._provider.api == "ollama"):
            await self._served.wait()

    def _parser(self) -> StreamParser:
        if self._provider.cloud == "bedrock" and self._provider.api == "anthropic":
            from lurus_server.models.formats.bedrock_stream import BedrockParser

            return BedrockParser()
        return self._format.parser()

    async def _priced(self, reply: Reply, searches: int) -> Reply:
        if "prices" in self._provider.settings:  # which outrank the provider's own figure
            return reply._replace(cost=None)
        if searches and reply.cost is None:
            return reply._replace(cost=await self._info.cost(reply.usage, searches))
        return reply

    def context_window(self, options: Options) -> int:
        working = self._budget(False)
        return max(working, self._budget(True)) if options.max_mode else working

    async def cost(self, usage: Usage) -> float | None:
        if prices := own_prices(self._provider.settings):
            return flat_price(prices, usage)
        # OpenRouter states each charge, so a cost limit can be kept without a listed price.
        if self._provider.dialect == "openrouter" and not any(usage.values()):
            return 0
        return await self._info.cost(usage)

    @property
    def _window(self) -> int:
        chosen = self._provider.settings.get("contextWindow")
        served = self._served.tokens if self._served else None
        if self._provider.api == "ollama":
            return chosen or served or OLLAMA_WINDOW
        # Until the look-up ends, too small a guess would compact a history that fits.
        guess = families.least_window(self._model) or UNKNOWN_WINDOW
        return chosen or served or self._info.entry["window"] or guess

    def _budget(self, max_mode: bool) -> int:
        window = self._window if max_mode else min(self._window, WORKING_WINDOW)
        return window - (self._output_tokens(max_mode) or min(_UNKNOWN_OUTPUT, window // 4))

    def _limits(self, max_mode: bool) -> tuple[int, int | None]:
        return self._budget(max_mode), self._output_tokens(max_mode)

    def _output_tokens(self, max_mode: bool) -> int | None:
        """Return the limit on the answer's tokens.

        None leaves it to the server: a guess above the model's limit would be refused.
        """
        if self._limit and max_mode:
            return min(self._limit, self._window // 2)
        if self._limit or self._provider.api == "anthropic":  # which requires a number
            return min(self._limit or _UNKNOWN_OUTPUT, WORKING_OUTPUT, self._window // 4)
        return None

    def _allowed_output(self, options: Options) -> int | None:
        """Return the limit to send. Hard thinking gets all that a full input leaves free."""
        usual = self._output_tokens(options.max_mode)
        if usual and self._limit and options.thinking and options.effort in ("high", "max"):
            return max(usual, min(self._limit, self._window - self.context_window(options)))
        return usual

    def _transcript(self, epoch: Epoch, options: Options, listener: Listener) -> Transcript:
        quirks = self._quirks
        if options.web_search and can_search(self._provider):
            quirks |= {"web_search"}
        elif options.web_search:
            cause = "only Anthropic's and OpenAI's own APIs and OpenRouter have a search tool"
            self._report_unmet("webSearch", cause, listener)
        old = epoch.encoded and epoch.encoded.provider
        if not old or (old.api, old.quirks) != (self._provider.api, quirks):
            provider = self._provider._replace(quirks=quirks)
            epoch.encoded = self._format.transcript(epoch, provider, self._model)
        transcript: Transcript = epoch.encoded
        transcript.catch_up(epoch.messages)
        return transcript

    def _reasoning(self, options: Options, listener: Listener) -> Reasoning:
        output = self._output_tokens(options.max_mode)
        reasoning = self._format.reasoning(self._provider, self._model, options, output)
        reasoning = self._instead.get(_setting(options), reasoning)
        unmet = reasoning.unmet
        if options.max_mode and self._limits(True) == self._limits(False):
            unmet = unmet | {"maxMode": "no larger context window or output limit is known for it"}
        for setting in sorted(options.chosen & unmet.keys()):
            self._report_unmet(setting, unmet[setting], listener)
        return reasoning

    def _report_unmet(self, setting: str, cause: str, listener: Listener) -> None:
        listener.notice("setting_not_honoured", f"{self.name} cannot honour {setting}: {cause}.")

    def _adapt(
        self, refusal: Refusal, epoch: Epoch, sent: Reasoning, options: Options, listener: Listener
    ) -> bool:
        """Leave out of later requests what the provider refused, if they can do without it.

        Otherwise one image, or one stale signature, would fail every later request of a session.
        """
        # llama.cpp refuses an image with a 500, and OpenRouter with a 404.
        if refusal.code not in ("model_rejected", "model_unavailable", "model_not_found"):
            return False
        if (quirks := _mended(self._quirks, refusal)) != self._quirks:
            self._quirks = quirks
            return True
        old: Transcript = epoch.encoded
        images, opaque = old.no_images_before, old.no_opaque_before
        if old.has_opaque and refusal.mentions(_STALE_OPAQUE):
            opaque = len(epoch.messages)
        elif old.has_images and refusal.mentions(_IMAGE_WORDS):
            images = len(epoch.messages)
            message = f"{self.name} refused an image, so the conversation goes on without images."
            listener.notice("images_left_out", f"{message} {refusal.detail}")
        elif refusal.code != "model_rejected" or not refusal.mentions(_REASONING_WORDS):
            return False
        elif (instead := _instead(sent, refusal)).fields != sent.fields:
            self._instead[_setting(options)] = instead
            self._untried.add(_setting(options))
            return True
        elif old.has_opaque:  # some servers do not take back the thinking that they send
            opaque = len(epoch.messages)
        else:
            return False
        epoch.encoded = new = self._format.transcript(epoch, old.provider, self._model)
        new.no_images_before, new.no_opaque_before, new.fuller = images, opaque, old.fuller or old
        return True


def _setting(options: Options) -> Setting:
    return options.thinking, options.effort


def _mended(quirks: frozenset[str], refusal: Refusal) -> frozenset[str]:
    """Return the quirks that a refusal asks for, where a gateway hides who serves a model."""
    if refusal.mentions(("cache_control",)):
        return quirks - {"cache_marks"}
    if refusal.mentions(("reasoning_content",)):
        wanted = refusal.mentions(("is missing", "missing `reasoning", "must be passed back"))
        return quirks | {"reasoning_content"} if wanted else quirks - {"reasoning_content"}
    return quirks


def _instead(sent: Reasoning, refusal: Refusal) -> Reasoning:
    """Return the nearest to `sent` that the provider may take."""
    # OpenAI gives summaries only to organisations that it has verified.
    if refusal.mentions(("reasoning.summary",)) and "summary" in sent.fields.get("reasoning", ()):
        return sent._replace(fields={"reasoning": {"effort": sent.fields["reasoning"]["effort"]}})
    if refusal.mentions(("reasoning_effort to 'none'",)):
        fields, cause = {"reasoning_effort": "none"}, "it cannot think while it has tools"
    else:
        fields, cause = {}, "the provider refused it, so its own default applies"
    unmet = dict.fromkeys(("thinkingMode", "effort"), f"{cause} ({refusal.detail})")
    return Reasoning(fields, unmet)
