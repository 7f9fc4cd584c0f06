"""A model behind an HTTP API, in any of the formats."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from lurus_server.models import families
from lurus_server.models.base import ModelError
from lurus_server.models.failures import Refusal
from lurus_server.models.formats import load_format
from lurus_server.models.prices import ModelInfo, flat_price, own_prices
from lurus_server.models.providers import OLLAMA_WINDOW, can_search, quirks_of
from lurus_server.models.streaming import exchange
from lurus_server.models.transcript import merged

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable

    from lurus_protocol.common import Usage
    from lurus_server.core.conversation import Epoch
    from lurus_server.models.base import Listener, Options, Reply
    from lurus_server.models.endpoint import Endpoint
    from lurus_server.models.families import Reasoning
    from lurus_server.models.parsing import Parser
    from lurus_server.models.providers import Provider
    from lurus_server.models.served import ServedWindow
    from lurus_server.models.transcript import Transcript

    Reach = Callable[[Listener], Awaitable[Endpoint]]
    Setting = tuple[bool, str]  # thinking and effort

STALL_SECONDS = 300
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


class RemoteModel:
    small = False
    # Gives the same server as Ollama, if it answers as that. It is asked once.
    find_ollama: Callable[[], Awaitable[tuple[Provider, Reach, ServedWindow] | None]] | None = None

    def __init__(
        self,
        provider: Provider,
        model: str,
        reach: Reach,
        info: ModelInfo,
        served: ServedWindow | None = None,
    ) -> None:
        self.name = f"{provider.name}/{model}"
        self.provider = provider.name
        self._provider = provider
        self._model = model
        self._reach = reach
        self._info, self._served = info, served
        self._format = load_format(provider.api)
        self._quirks = quirks_of(provider, model)
        self._limit = provider.settings.get("maxOutputTokens") or families.output_limit(model)
        self._instead: dict[Setting, Reasoning] = {}  # of what the provider refused
        self._untried: set[Setting] = set()  # no request has succeeded with these yet
        self._answered = False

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
        if self.find_ollama:
            found, self.find_ollama = await self.find_ollama(), None
            if found:
                self._provider, self._reach, self._served = found
                self._format, self._quirks = load_format("ollama"), frozenset()
                self._info, self._instead, self._untried = ModelInfo(), {}, set()
        if self._provider.api != sent_as:
            raise _Switched

    async def _stream(self, epoch: Epoch, options: Options, listener: Listener) -> Reply:
        await self._learn_window(options)
        endpoint = await self._reach(listener)
        reasoning = self._reasoning(options, listener)
        transcript = self._transcript(epoch, options, listener)
        extra = merged(reasoning.fields, self._provider.settings.get("extraBody", {}))
        if self._provider.api == "ollama":
            extra = merged({"options": {"num_ctx": self._window}}, extra)
        body = transcript.body(options, self._allowed_output(options), extra)
        parser = self._parser()
        size, path = parser.size, self._provider.path or self._format.PATH
        stall = self._provider.settings.get("stallSeconds", STALL_SECONDS)
        inspect = functools.partial(self._check_for_ollama, self._provider.api)
        try:
            await exchange(endpoint, path, body, parser, listener, stall, inspect)
        except Refusal as refusal:
            if refusal.code == "context_overflow" and self._served:
                await self._served.wait()
            elif refusal.advice:
                pass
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
        self._info.prepare()
        if options.max_mode:  # the only request that depends on the whole window
            await self._info.wait()
        if self._served and self._answered:  # so that a single request stays a single one
            self._served.prepare()
        elif self._served and (options.max_mode or self._provider.api == "ollama"):
            await self._served.wait()

    def _parser(self) -> Parser:
        if self._provider.cloud == "bedrock" and self._provider.api == "anthropic":
            from lurus_server.models.formats.bedrock_stream import Decoder

            return Decoder()
        return self._format.Decoder()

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
        return chosen or served or self._info.window or guess

    def _budget(self, max_mode: bool) -> int:
        window = self._window if max_mode else min(self._window, WORKING_WINDOW)
        return window - (self._output_tokens(max_mode) or min(_UNKNOWN_OUTPUT, window // 4))

    def _limits(self, max_mode: bool) -> tuple[int, int | None]:
        return self._budget(max_mode), self._output_tokens(max_mode)

    def _output_tokens(self, max_mode: bool) -> int | None:
        """Returns the limit on the answer's tokens.

        None leaves it to the server: a guess above the model's limit would be refused.
        """
        if self._limit and max_mode:
            return min(self._limit, self._window // 2)
        if self._limit or self._provider.api == "anthropic":  # which requires a number
            return min(self._limit or _UNKNOWN_OUTPUT, WORKING_OUTPUT, self._window // 4)
        return None

    def _allowed_output(self, options: Options) -> int | None:
        """Returns the limit to send. Hard thinking gets all that a full input leaves free."""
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
            listener.notice(
                "setting_not_honoured", f"{self.name} cannot honour webSearch: {cause}."
            )
        old = epoch.encoded and epoch.encoded.provider
        if not old or (old.api, old.quirks) != (self._provider.api, quirks):
            provider = self._provider._replace(quirks=quirks)
            epoch.encoded = self._format.Encoder(epoch, provider, self._model)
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
            message = f"{self.name} cannot honour {setting}: {unmet[setting]}."
            listener.notice("setting_not_honoured", message)
        return reasoning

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
        epoch.encoded = new = self._format.Encoder(epoch, old.provider, self._model)
        new.no_images_before, new.no_opaque_before, new.fuller = images, opaque, old.fuller or old
        return True


def _setting(options: Options) -> Setting:
    return options.thinking, options.effort


def _mended(quirks: frozenset[str], refusal: Refusal) -> frozenset[str]:
    """Returns the quirks that a refusal asks for, where a gateway hides who serves a model."""
    if refusal.mentions(("cache_control",)):
        return quirks - {"cache_marks"}
    if refusal.mentions(("reasoning_content",)):
        wanted = refusal.mentions(("is missing", "missing `reasoning", "must be passed back"))
        return quirks | {"reasoning_content"} if wanted else quirks - {"reasoning_content"}
    return quirks


def _instead(sent: Reasoning, refusal: Refusal) -> Reasoning:
    """Returns the nearest to `sent` that the provider may take."""
    # OpenAI gives summaries only to organisations that it has verified.
    if refusal.mentions(("reasoning.summary",)) and "summary" in sent.fields.get("reasoning", ()):
        return sent._replace(fields={"reasoning": {"effort": sent.fields["reasoning"]["effort"]}})
    if refusal.mentions(("reasoning_effort to 'none'",)):
        fields, cause = {"reasoning_effort": "none"}, "it cannot think while it has tools"
    else:
        fields, cause = {}, "the provider refused it, so its own default applies"
    unmet = dict.fromkeys(("thinkingMode", "effort"), f"{cause} ({refusal.detail})")
    return families.Reasoning(fields, unmet)
