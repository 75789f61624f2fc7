"""Shares the model between requests."""

import math
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from threading import Condition
from typing import Any, NamedTuple, TypeAlias

from layerwatch.monitor.messages.decoding import Message
from layerwatch.serving.http.bodies import Refusal
from layerwatch.text import Text, parts

Outcome: TypeAlias = list[dict[str, Any]] | Refusal  # of a request
Finish: TypeAlias = Callable[[Mapping["Job", Outcome]], None]

_BATCH_SECONDS = 0.25  # a request that arrives during a batch waits for its end
_MIN_BATCH_TOKENS = 1024  # a slow model would otherwise get ever smaller batches, and so slower still
_MEMORY_SECONDS = 5.0  # of work, over which the speed is averaged


def estimated_tokens(texts: Sequence[Text], max_tokens: int) -> int:
    return sum(min(3 + (len(text) + len(pair or "")) // 4, max_tokens) for text, pair in map(parts, texts))


@dataclass(eq=False)
class Job:
    """One request."""

    messages: list[Message]
    tokens: float  # of its mean text, estimated
    taken: int = 0  # texts that have gone into a batch
    verdicts: list[dict[str, Any]] = field(default_factory=list)

    @property
    def left(self) -> int:
        return len(self.messages) - self.taken


class Turn(NamedTuple):
    """One text of a batch."""

    job: Job
    place: int  # among its request's texts
    message: Message


class Batcher:
    """Fills each batch with one text from each waiting request in turn, so a large one holds up no other.

    Any thread may `submit` and `drop`. The model's thread calls `take` and then `done`. That thread gives
    `finish` the outcome of each job once, unless the job was dropped.
    """

    def __init__(self, max_wait_seconds: float, finish: Finish) -> None:
        self._max_wait, self._finish = max_wait_seconds, finish
        self._changed = Condition()
        self._jobs: OrderedDict[Job, None] = OrderedDict()  # the first has the next turn
        self._tokens = 0.0  # that wait
        self._seconds_spent, self._tokens_scored = 0.0, 1.0
        self._in_batch: set[Job] = set()
        self._closed: str | None = None  # why

    def waiting_texts(self) -> int:
        with self._changed:
            return sum(job.left for job in self._jobs)

    def submit(self, job: Job) -> None:
        """Raises Refusal if it would wait too long for the others."""
        with self._changed:
            if self._closed:
                raise Refusal(503, self._closed)
            if self._seconds(self._tokens) > self._max_wait:
                # Only so many of another request's texts go before its own last one.
                wait = self._seconds(sum(min(other.left, job.left) * other.tokens for other in self._jobs))
                if wait > self._max_wait:
                    why = (
                        f"The server is overloaded: this request would wait over {self._max_wait:g} seconds."
                    )
                    raise Refusal(429, why, headers={"Retry-After": str(math.ceil(wait - self._max_wait))})
            self._jobs[job] = None
            self._tokens += job.left * job.tokens
            self._changed.notify()

    def drop(self, job: Job) -> None:
        """Its texts that still wait will not be scored."""
        with self._changed:
            if job in self._jobs:
                del self._jobs[job]
                self._tokens -= job.left * job.tokens

    def take(self, max_texts: int, timeout: float) -> list[Turn]:
        """What waits now, without waiting for more. Empty if nothing comes in `timeout` seconds."""
        with self._changed:
            self._changed.wait_for(lambda: self._jobs, timeout)
            batch: list[Turn] = []
            tokens = 0.0
            while self._jobs and len(batch) < max_texts and not self._is_full(tokens):
                job, _ = self._jobs.popitem(last=False)
                batch.append(Turn(job, job.taken, job.messages[job.taken]))
                job.taken += 1
                tokens += job.tokens
                if job.left:
                    self._jobs[job] = None
            self._tokens -= tokens
            self._in_batch = {turn.job for turn in batch}
            return batch

    def done(self, tokens: float, seconds: float, outcomes: Mapping[Job, Outcome]) -> None:
        """Notes the model's speed, and finishes the requests that the batch has ended."""
        with self._changed:
            self._in_batch = set()
            for job in outcomes:
                self.drop(job)  # one that has failed may have texts left
            kept = math.exp(-seconds / _MEMORY_SECONDS)
            self._seconds_spent = kept * self._seconds_spent + seconds
            self._tokens_scored = kept * self._tokens_scored + tokens
        self._finish(outcomes)

    def close(self, reason: str) -> None:
        """Refuses every request that is under way, and every later one."""
        with self._changed:
            self._closed, jobs = reason, self._in_batch.union(self._jobs)
            self._jobs.clear()
            self._in_batch = set()
        self._finish({job: Refusal(503, reason) for job in jobs})

    def _seconds(self, tokens: float) -> float:
        return tokens * self._seconds_spent / self._tokens_scored

    def _is_full(self, tokens: float) -> bool:
        return tokens >= _MIN_BATCH_TOKENS and self._seconds(tokens) >= _BATCH_SECONDS
