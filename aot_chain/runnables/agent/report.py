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
    def __init__(self) -> None:
        self._tree = Tree("the turn")
        self._repairs: list[Repair] = []

    def refuse(self, name: str, root: Part | None, data: Any, faults: Reasons) -> None:
        """Note a refused call or answer. It has no `root` if its tool is unknown."""
        paths = []
        for location, reason in faults.items():
            paths.append(_path(name, root.path_without_data(location)) if root else "unknown tool")
            self._repairs.append(Repair(paths[-1], reason))
            self._tree.refuse(ROOT, paths[-1], reason)
        logger.warning("An agent's call was refused: %s.", listed(paths))
        logger.debug("It was %s(%r), and the reasons were %s", name, data, [*faults.values()])

    def edit(self, name: str, document: Document) -> None:
        """Note what `Drop` and `Replace` have changed in a call or an answer."""
        for repair in document.repairs:
            path = _path(name, repair.line.partition(":")[0])
            correction = None if repair.correction is None else path
            self._repairs.append(Repair(path, repair.reason, correction))
            logger.debug("In %s, %s became %s", name, repair.line, repair.correction)
        if document.dropped:
            logger.warning("Values were dropped from %s: %s.", name, listed(document.dropped))

    def send_events(self) -> None:
        """Send the new events to the graph's custom stream and to the callbacks."""
        writer, config = graph_writer(), ensure_config()
        for event in self._tree.take_events():
            if writer:
                writer(event)
            if getattr(config.get("callbacks"), "parent_run_id", None):
                dispatch_custom_event(EVENT_NAME, event, config=config)

    def result(self, queries: int, usage: Any, failure: Failure | None = None) -> Result:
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
    return name if inner == "$" else f"{name}.{inner}"
