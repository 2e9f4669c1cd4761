"""A chat endpoint on loopback that can be slow, strict or broken, with the Batch API behind it."""

import asyncio
import socket
import threading
import time
from dataclasses import dataclass, field

from aiohttp import web

from harness_ext.models.openai_chat.model import REASONING_TEST_PROMPT
from harness_ext.models.openai_chat.session import AUXILIARY_TOKEN_LIMIT
from support.batch_api import BatchApi, make_error

__all__ = ["Endpoint", "get_prompt", "get_token_limit", "is_auxiliary", "make_error"]


def get_prompt(body):
    if "prompt" in body:
        return body["prompt"]
    contents = (message["content"] for message in body["messages"])
    return "\n".join(
        content if isinstance(content, str) else "".join(p["text"] for p in content) for content in contents
    )


def get_token_limit(body):
    return body.get("max_tokens") or body["max_completion_tokens"]


def is_auxiliary(body):
    """Whether the client sent `body` to learn about the endpoint, and not for a document."""
    return get_token_limit(body) == AUXILIARY_TOKEN_LIMIT or get_prompt(body) == REASONING_TEST_PROMPT


@dataclass
class Endpoint(BatchApi):
    """A context manager. `fault(body, request)` may return a response instead, and `edit` may modify the completion.

    `requests`, `served` and `choice_count` exclude the `auxiliary_requests`. `prompt_tokens`, `cached_tokens` and
    `output_tokens` are the whole billed usage.
    """

    answer: object = lambda prompt, index: f"(0) {index}"
    fault: object = lambda body, request: None
    edit: object = lambda completion, body: None
    models: list = field(default_factory=lambda: [{"id": "fake"}])
    key: str | None = None
    seconds: float = 0
    slots: int | None = None
    queues: bool = False
    tokens_per_second: float | None = None
    keeps_bodies: bool = True
    supports_n: bool = True
    reasoning: str = ""
    reasoning_style: str = "between tags"
    """Or "before a closing tag", "in a field", "in the usage", "in the total" or "nowhere"."""
    window: int | None = None
    """Beyond this many tokens, it truncates a prompt as Ollama does, oldest turns first."""
    count: object = lambda text: len(text) // 4
    caches: bool = False
    """As OpenAI does: a prefix of 1,024 tokens or more, in steps of 128, once a request with it has been answered."""

    def __post_init__(self):
        self.requests, self.served, self.auxiliary_requests, self.times = [], [], [], []
        self.choice_count = self.in_flight = self.max_in_flight = self.prompt_tokens = self.cached_tokens = (
            self.output_tokens
        ) = 0
        self._cache = set()
        super().__post_init__()
        self._bucket, self._refill_time = 0.0, time.monotonic()

    def __enter__(self):
        app = web.Application(client_max_size=2**30)
        app.add_routes(
            [
                web.get("/v1/models", self._list_models),
                web.post("/v1/chat/completions", self._handle_chat),
                web.post("/v1/completions", self._handle_chat),
                web.post("/openai/deployments/{name}/chat/completions", self._handle_chat),
                *self.get_batch_routes(),
            ]
        )
        listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.root = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self.url = f"{self.root}/v1"
        self._loop = asyncio.new_event_loop()
        self._semaphore = asyncio.Semaphore(self.slots if self.queues else 10**6)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True)
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._run_coroutine(self._runner.setup())
        self._run_coroutine(web.SockSite(self._runner, listener, backlog=1024).start())
        return self

    def __exit__(self, *_):
        self._run_coroutine(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run_coroutine(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _list_models(self, request):
        return web.json_response({"object": "list", "data": self.models})

    async def _handle_chat(self, request):
        body = await request.json()
        (self.auxiliary_requests if is_auxiliary(body) else self.requests).append(body if self.keeps_bodies else None)
        given = request.headers.get("api-key") or request.headers.get("Authorization", "").removeprefix("Bearer ")
        if self.key and given != self.key:
            return make_error(401, f"Incorrect API key provided: {given}", code="invalid_api_key")
        if (response := self.fault(body, request)) is not None:
            return await response if asyncio.iscoroutine(response) else response
        if "n" in body and not self.supports_n:
            return make_error(400, "'n' is not supported", param="n")
        if self.slots and not self.queues and self.in_flight >= self.slots:
            return make_error(429, "All slots are busy", {"Retry-After": "1"})
        if wait := self._wait_for_tokens(len(get_prompt(body)) // 4):
            return make_error(429, "Rate limit reached on tokens per min", {"retry-after-ms": str(int(wait * 1000))})
        started, steps = time.monotonic(), self._list_cache_prefixes(body)
        cached = max((tokens for tokens, prefix in steps if prefix in self._cache), default=0)
        self.in_flight += 1
        self.max_in_flight = max(self.max_in_flight, self.in_flight)
        try:
            async with self._semaphore:
                await asyncio.sleep(self.seconds)
        finally:
            self.in_flight -= 1
        self.times.append((started, time.monotonic()))
        self._cache.update(prefix for _, prefix in steps)
        self.cached_tokens += cached
        return web.json_response(self.complete(body))

    def _list_cache_prefixes(self, body):
        prompt = get_prompt(body) if self.caches else ""
        return [(tokens, hash(prompt[: 4 * tokens])) for tokens in range(1024, len(prompt) // 4 + 1, 128)]

    def _wait_for_tokens(self, tokens):
        """A bucket that starts with one request's worth, and holds a minute's."""
        if not self.tokens_per_second:
            return 0
        now = time.monotonic()
        refill = (now - self._refill_time) * self.tokens_per_second if len(self.requests) > 1 else tokens
        self._bucket, self._refill_time = min(self._bucket + refill, 60 * self.tokens_per_second), now
        if self._bucket < tokens:
            return (tokens - self._bucket) / self.tokens_per_second
        self._bucket -= tokens
        return 0

    def complete(self, body, fraction=1):
        """Return the completion, and bill `fraction` of it. Three characters of a response are one token."""
        choices, outputs, reasoning_lengths = zip(
            *(self._generate_choice(body, index) for index in range(body.get("n", 1))), strict=True
        )
        prompt, output, reasoning_tokens = (
            self.count_prompt_tokens(body),
            sum(outputs) // 3,
            sum(reasoning_lengths) // 3,
        )
        usage = {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output}
        if self.reasoning_style == "in the usage":
            usage["completion_tokens_details"] = {"reasoning_tokens": reasoning_tokens}
        elif self.reasoning_style == "in the total":
            usage["completion_tokens"] -= reasoning_tokens
        completion = {"model": f"{body['model']}-served", "choices": [*choices], "usage": usage}
        self.prompt_tokens += prompt * fraction
        self.output_tokens += output * fraction
        if not is_auxiliary(body):
            self.served.append(body if self.keeps_bodies else None)
        self.edit(completion, body)
        return completion

    def _generate_choice(self, body, index):
        """Return a choice, the characters that it took, and how many of them were reasoning."""
        self.choice_count += not is_auxiliary(body)
        answer = "fine" if is_auxiliary(body) else self.answer(get_prompt(body), self.choice_count)
        opening = "<think>" if self.reasoning_style == "between tags" else ""
        reasoning = self.reasoning and f"{opening}{self.reasoning}\n</think>\n"
        text = reasoning + answer
        for stop in body.get("stop") or () if reasoning else ():
            text = text.partition(stop)[0]
        finish_reason, text = (
            "length" if len(text) > 3 * get_token_limit(body) else "stop",
            text[: 3 * get_token_limit(body)],
        )
        content = text if self.reasoning_style in ("between tags", "before a closing tag") else text[len(reasoning) :]
        if self.reasoning_style in ("in the total", "nowhere") and not content:
            content = "Here are the"
        message = {"role": "assistant", "content": content}
        if self.reasoning_style == "in a field":
            message["reasoning_content"] = text[: len(self.reasoning)]
        choice = {"index": index, "message": message, "text": content, "finish_reason": finish_reason}
        return choice, len(text), min(len(text), len(reasoning))

    def count_prompt_tokens(self, body):
        while (tokens := self.count(get_prompt(body))) > (self.window or tokens):
            if len(body["messages"]) == 1:
                return self.window // 2 + 3
            body = {"messages": body["messages"][1:]}
        return tokens
