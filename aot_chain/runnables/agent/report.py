"""Telling operators what happened in an agent's turn: events, log records and metadata.

The events and the metadata can reach a front end or a checkpoint. So they name the path and the
reason of a refusal, and leave out the refused arguments.
"""

from typing import Any

from langchain_core.callbacks.manager import dispatch_custom_event
from langchain_core.runnables import ensure_config

from aot_chain.checks.parts import Part, Reasons
from aot_chain.logs import listed, logger
from aot_chain.models.job import EVENT_NAME, graph_writer
from aot_chain.outputs.document import Document
from aot_chain.result import Failure, Repair, Result, Usage
from aot_chain.tree import ROOT, Tree


class Report:
    """Collects one turn's refusals and edits, and reports them in logs, events and a `Result`."""

    def __init__(self) -> None:
        self._tree = Tree("the turn")
        self._repairs: list[Repair] = []

    def refuse(self, name: str, root: Part | None, data: Any, faults: Reasons) -> None:
        """Record and log a refused tool call or structured response.

        `name` is the name of the tool or response schema, `data` is the refused JSON, and `faults`
        maps each location in it to a reason. `root` is the schema of `data`, or None if the model
        has called an unknown tool.
        """
        paths = []
        for location, reason in faults.items():
            path = _path(name, root.path_without_data(location)) if root else "unknown tool"
            paths.append(path)
            self._repairs.append(Repair(path, reason))
            self._tree.refuse(ROOT, path, reason)
        logger.warning("An agent's call was refused: %s.", listed(paths))
        logger.debug("It was %s(%r), and the reasons were %s", name, data, [*faults.values()])

    def edit(self, name: str, document: Document) -> None:
        """Record and log what `Drop` and `Replace` changed in a call or a structured response."""
        for repair in document.repairs:
            path = _path(name, repair.line.partition(":")[0])
            correction = None if repair.correction is None else path
            self._repairs.append(Repair(path, repair.reason, correction))
            logger.debug("In %s, %s became %s", name, repair.line, repair.correction)
        if document.dropped:
            logger.warning("Values were dropped from %s: %s.", name, listed(document.dropped))

    def send_events(self) -> None:
        """Send the new events to the graph's custom stream and to the callbacks."""
        writer = graph_writer()
        config = ensure_config()
        for event in self._tree.take_events():
            if writer:
                writer(event)
            if getattr(config.get("callbacks"), "parent_run_id", None):
                dispatch_custom_event(EVENT_NAME, event, config=config)

    def result(self, queries: int, usage: Any, failure: Failure | None = None) -> Result:
        """Return the turn's `Result`, and log a warning if the turn has failed."""
        if failure:
            logger.warning("An agent's turn failed: %s. Queries: %d.", failure.code, queries)
        return Result(
            task="agent_turn",
            status="failed" if failure else "solved",
            failure=failure,
            repairs=self._repairs,
            queries=queries,
            usage=Usage.model_validate(usage or {}),
            tree=self._tree.nodes,
        )


def _path(name: str, inner: str) -> str:
    """Join a tool's name to a path inside its arguments, as in `refund.amount`."""
    return name if inner == "$" else f"{name}.{inner}"
