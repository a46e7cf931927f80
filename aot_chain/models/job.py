"""The state of one invocation of a Runnable, which the sync and the async shell both use."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from langchain_core.exceptions import ExpectedCancellation
from langchain_core.runnables import Runnable, RunnableConfig

from aot_chain import templates
from aot_chain.checks.concurrency import DEFAULT_CONCURRENCY
from aot_chain.effects import Emit, Program
from aot_chain.logs import logger
from aot_chain.models import caching
from aot_chain.models.messages import Context
from aot_chain.models.model import Model, Prepared
from aot_chain.result import Result, Usage
from aot_chain.search.call import Call, Tokens
from aot_chain.search.session import Budget, Session
from aot_chain.tree import SearchEvent

if TYPE_CHECKING:
    from aot_chain.models.journal import Playback

EVENT_NAME = "aot_chain.search"


class EarlyStop(ExpectedCancellation):
    """Thrown into a stream that we cancel on purpose. LangSmith shows the run as cancelled."""

    ls_run_status = "cancelled"

    def __init__(self) -> None:
        super().__init__("aot-chain stopped the stream")


class Invoke(NamedTuple):
    """A request to run another Runnable as a child run, on the current invocation's input."""

    runnable: Runnable[Any, Any]


class Invocation(NamedTuple):
    """The arguments that a job's Runnable was called with."""

    input: Any
    config: RunnableConfig
    bound: dict[str, Any]


def graph_writer() -> Callable[[Any], None] | None:
    """Return the writer of LangGraph's custom stream, or None outside a graph."""
    if "langgraph" not in sys.modules:
        return None
    from langgraph.config import get_stream_writer

    try:
        return get_stream_writer()
    except (RuntimeError, KeyError):
        return None


class Job:
    """One invocation of a Runnable: the generator that runs it, its model, budget and caches."""

    program: Program[Any]
    streams: bool
    invocation: Invocation

    def __init__(
        self, model: Model, budget: Budget, spare_queries: int, config: RunnableConfig
    ) -> None:
        self.model = model
        self.context = Context()
        self.wording = templates.Wording()
        self.playbacks: list[Playback] = []
        self._cache_entries: dict[tuple[str, str], caching.Entry] = {}
        self.writer = graph_writer()
        handlers = getattr(config.get("callbacks"), "handlers", ())
        self.traced = bool(handlers)
        self.is_watched = any(hasattr(handler, "tap_output_iter") for handler in handlers)
        """Whether a caller streams the events of this run. LangChain then streams every call."""
        events = self.traced or bool(self.writer)
        self.session = Session(
            budget, model.traits, events, spare_queries, model.find_traits, model.is_tiny
        )
        self.concurrency = config.get("max_concurrency") or DEFAULT_CONCURRENCY
        self.session.is_traced = self.traced
        self.request_tokens = 0
        """The estimated number of tokens in the user's request, including its messages."""
        self.sample = 0
        """This run's index among the samples of a majority vote. Each has its own cache entries."""
        self._first_model: tuple[Model, int] | None = None
        """The first model and the number of calls made to it. It is set by `escalate_to`."""

    @property
    def model_config(self) -> RunnableConfig:
        """The config of a model call. `nostream` keeps unchecked tokens out of a graph's stream."""
        config = self.model.config
        return {**config, "tags": [*config.get("tags", []), "nostream"]}

    def escalate_to(self, model: Model, playbacks: list["Playback"]) -> None:
        """Send all further calls to another model, whose recordings are `playbacks`."""
        session = self.session
        self.close()
        self._first_model = (self.model, len(session.spent))
        self.model = model
        self.playbacks = []
        session.change_model(model.traits, model.find_traits)
        for playback in playbacks:
            self.play_from(playback, session.last_number + 1)
        logger.info("The repairs go to %s.", model.name)

    def prepare(self, call: Call) -> Prepared:
        return self.model.prepare(call, self.context)

    def cache_entry(self, call: Call) -> caching.Entry | None:
        """Return a call's cache entry, or None if caching is off or the call broke or timed out."""
        cache = self.model.cache
        if cache is None or call.fault or call.ending == "timeout":
            return None
        entry = caching.Entry.of(cache, self.model, self.prepare(call), call, self.context)
        if self.sample:
            entry = entry._replace(llm_string=f"{entry.llm_string} sample {self.sample}")
        self._cache_entries[entry.prompt, entry.llm_string] = entry
        return entry

    def replay(self, call: Call) -> bool:
        """Answer a call from the first recording that has it, and copy it to the earlier ones.
        Return False if no recording has it."""
        for index, playback in enumerate(self.playbacks):
            if playback.replay(call):
                self.record(call, index)
                return True
        return False

    def record(self, call: Call, count: int | None = None) -> None:
        """Write a finished call to every recording, or only to the first `count` of them."""
        for playback in self.playbacks[:count]:
            playback.record(call, self.session.traits)

    def play_from(self, playback: "Playback", first_call: int = 1) -> None:
        """Attach a recording, and restore what was known about the model at call `first_call`.

        A pure replay restores all of its `Traits`. A model that may still be called keeps its own,
        except `needs_leading`, so that a plan begins in step-by-step mode if the recording did.
        """
        self.playbacks.append(playback)
        session = self.session
        if session.was_weighted is None:
            session.was_weighted = playback.was_weighted()
        if (recorded := playback.traits_at(first_call)) is not None:
            traits = recorded if playback.journal.repeat else session.traits
            session.traits = traits._replace(needs_leading=recorded.needs_leading)
            session.has_recording = True

    def close(self) -> None:
        """Tell the current model that this invocation will make no more calls to it."""
        self.model.provider.is_over.set()

    def spent(self) -> dict[str, Any]:
        """Return the `queries` and the usage of the calls so far, as fields of a result."""
        calls = self.session.spent
        first, count = self._first_model or (self.model, len(calls))
        total = self._usage(first, calls[:count])
        by_model = {first.name: total} if self.session.on_escalation else {}
        if self._first_model:
            name = self.model.name + (" (repairs)" if self.model.name == first.name else "")
            by_model[name] = self._usage(self.model, calls[count:])
            total += by_model[name]
        return {"queries": len(calls), "usage": total, "usage_by_model": by_model}

    def _usage(self, model: Model, calls: list[Tokens]) -> Usage:
        """Sum up the calls to one model. The usage is unknown if any reasoning went uncounted."""
        if any(call.unseen for call in calls):
            return Usage()
        is_estimated = any(call.estimated for call in calls)
        has_input = not (self.context.has_media and is_estimated)
        traits = self.session.traits if model is self.model else model.traits
        return Usage(
            input_tokens=sum(call.input for call in calls) if has_input else None,
            output_tokens=sum(call.output for call in calls),
            discarded_tokens=sum(call.discarded for call in calls) if traits.rewinds else None,
            cost=model.cost(calls) if has_input else None,
            estimated=is_estimated,
        )

    def check_replay(self) -> None:
        """Raise LookupError if an answer has been reached without some of its recorded calls."""
        for playback in self.playbacks:
            playback.check_ending(self.session.last_number)

    def conclude(self, result: Result, method: str) -> Program[Result]:
        """Emit the "finished" event, and return the result with its method and usage filled in.

        The calls of a failed result are invalidated in the cache, so that a rerun asks the model.
        """
        if result.status == "failed":
            yield caching.Forget(list(self._cache_entries.values()))
        if self.session.wants_events:
            node = next(n for n in reversed(result.tree) if n.outcome in ("solution", "open"))
            yield Emit(
                "", [SearchEvent("finished", node.id, node.parent, node.label, result.status)]
            )
        facts = {"method": method, "lost_calls": self.session.lost, **self.spent()}
        return result.model_copy(update=facts)
