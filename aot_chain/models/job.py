"""One invocation: what the sync and the async shell both work from."""

import sys
from collections.abc import Callable
from typing import Any

from langchain_core.exceptions import ExpectedCancellation
from langchain_core.runnables import RunnableConfig

from aot_chain import templates
from aot_chain.effects import Emit, Program
from aot_chain.models import caching
from aot_chain.models.journal import Playback
from aot_chain.models.messages import Context
from aot_chain.models.model import Model, Prepared
from aot_chain.result import Result, Usage
from aot_chain.search.call import Call
from aot_chain.search.session import Budget, Session
from aot_chain.tree import SearchEvent

EVENT_NAME = "aot_chain.search"
_CONCURRENCY = 8


class EarlyStop(ExpectedCancellation):
    """Thrown into a stream that we leave on purpose. LangSmith shows it as cancelled."""

    ls_run_status = "cancelled"

    def __init__(self) -> None:
        super().__init__("aot-chain stopped the stream")


def _graph_writer() -> Callable[[Any], None] | None:
    """LangGraph's custom stream, inside a graph."""
    if "langgraph" not in sys.modules:
        return None
    from langgraph.config import get_stream_writer

    try:
        return get_stream_writer()
    except (RuntimeError, KeyError):
        return None


class Job:
    program: Program[Any]
    streams: bool

    def __init__(
        self, model: Model, budget: Budget, spare_queries: int, config: RunnableConfig
    ) -> None:
        self.model = model
        self.context, self.wording = Context(), templates.Wording()
        self.playbacks: list[Playback] = []
        self._cache_entries: dict[tuple[str, str], caching.Entry] = {}
        self.writer = _graph_writer()
        handlers = getattr(config.get("callbacks"), "handlers", ())
        self.traced = bool(handlers)
        self.is_watched = any(hasattr(handler, "tap_output_iter") for handler in handlers)
        """Whether a caller streams the events of this run. LangChain then streams every call."""
        events = self.traced or bool(self.writer)
        self.session = Session(budget, model.traits, events, spare_queries, model.find_traits)
        self.concurrency = config.get("max_concurrency") or _CONCURRENCY
        # `nostream` keeps the model's raw tokens, refused lines too, out of LangGraph's messages.
        self.model_config: RunnableConfig = {
            **model.config,
            "tags": [*model.config.get("tags", []), "nostream"],
        }

    def prepare(self, call: Call) -> Prepared:
        return self.model.prepare(call, self.context)

    def cache_entry(self, call: Call) -> caching.Entry | None:
        """A call that broke is not kept, and neither is one that our deadline cut."""
        if (cache := self.model.cache) is None or call.fault or call.ending == "timeout":
            return None
        entry = caching.Entry.of(cache, self.model, self.prepare(call), call, self.context)
        self._cache_entries[entry.prompt, entry.llm_string] = entry
        return entry

    def replay(self, call: Call) -> bool:
        """From the first journal that holds the call. Those before it then keep it too."""
        for index, playback in enumerate(self.playbacks):
            if playback.replay(call):
                self.record(call, index)
                return True
        return False

    def record(self, call: Call, count: int | None = None) -> None:
        for playback in self.playbacks[:count]:
            playback.record(call, self.session.traits)

    def play_from(self, playback: Playback) -> None:
        """A problem that was recorded begins as it did then, whatever has been learnt since. A
        model that may still be called keeps its other traits."""
        self.playbacks.append(playback)
        session = self.session
        if session.was_weighted is None:
            session.was_weighted = playback.was_weighted()
        if (recorded := playback.first_traits()) is not None:
            own = recorded if playback.journal.repeat else session.traits
            session.traits = own._replace(needs_leading=recorded.needs_leading)

    def close(self) -> None:
        self.model.provider.is_over.set()

    def spent(self) -> dict[str, Any]:
        """The `queries` and `usage` of the calls so far."""
        calls, rewinds = self.session.spent, self.session.traits.rewinds
        has_output = not any(call.unseen for call in calls)
        has_input = has_output and not (self.context.has_media and any(c.estimated for c in calls))
        usage = Usage(
            input_tokens=sum(call.input for call in calls) if has_input else None,
            output_tokens=sum(call.output for call in calls),
            discarded_tokens=sum(call.discarded for call in calls) if rewinds else None,
            cost=self.model.cost(calls) if has_input else None,
            estimated=any(call.estimated for call in calls),
        )
        return {"queries": len(calls), "usage": usage if has_output else Usage()}

    def check_replay(self) -> None:
        """Raise LookupError if an answer has been reached without some of its recorded calls."""
        for playback in self.playbacks:
            playback.check_ending(self.session.last_number)

    def conclude(self, result: Result, method: str) -> Program[Result]:
        """Announce a result, and add what it cost. A failure's calls leave the cache."""
        if result.status == "failed":
            yield caching.Forget(list(self._cache_entries.values()))
        if self.session.wants_events:
            node = next(n for n in reversed(result.tree) if n.outcome in ("solution", "open"))
            yield Emit(
                "", [SearchEvent("finished", node.id, node.parent, node.label, result.status)]
            )
        facts = {"method": method, "lost_calls": self.session.lost, **self.spent()}
        return result.model_copy(update=facts)
