"""Converting a user's `start_from` into the first document of a checked output that has no plan.

That document, the draft, is checked and repaired in place of the model's first reply.
"""

from typing import Any

from aot_chain.checks.dumping import to_json
from aot_chain.checks.origins import written_for
from aot_chain.checks.outputs import Output
from aot_chain.checks.parts import Part
from aot_chain.checks.snapshots import is_same
from aot_chain.errors import InvalidProblem
from aot_chain.notations.scanner import MISSING
from aot_chain.outputs import NAME
from aot_chain.outputs.changes import edited
from aot_chain.result import Result
from aot_chain.text import clip


def draft_of(earlier: Any, output: Output, request: Any) -> Any:
    """Return the JSON of a `start_from`, or `MISSING` if it is a `Result` with no document.

    `earlier` may be a `Result`, an output, an output's JSON data, or the items of the schema's one
    list.
    """
    root = output.root
    if isinstance(earlier, Result):
        if earlier.task != NAME:
            raise InvalidProblem(f"start_from is a result of {earlier.task}, not of {NAME}")
        earlier = earlier.model_dump(mode="json")["answer"]
        if earlier is None:
            return MISSING
    if isinstance(earlier, list | tuple) and output.plan:
        items = [_exact_json(output.plan.each, item, request) for item in earlier]
        return edited({}, {output.plan.location_in({}): items})
    if isinstance(earlier, str | list | tuple) and root.takes("object"):
        given = clip(repr(earlier), 60)
        raise InvalidProblem(
            f"start_from must be a Result or an earlier {output.name}, not {given}"
        )
    return _exact_json(root, earlier, request)


def _exact_json(part: Part | None, value: Any, request: Any) -> Any:
    """Convert a value to JSON. For an instance of the user's class, the JSON must reproduce it.

    A validator that changes its input would run a second time on a plain dump. So we build on the
    JSON that the model wrote for the instance, if that is known, and raise `InvalidProblem` if
    validation would still give another value.
    """
    if part is None or type(value) not in part.owners():
        return to_json(part, value)
    written = written_for(value)
    if written is not MISSING:
        earlier = part.read(written, request).value
        if earlier is MISSING:  # The new request refuses this JSON, so it will be repaired.
            return written
        data = to_json(part, value, earlier, written)
    else:
        data = to_json(part, value)
    revalidated = part.read(data, request).value
    if revalidated is not MISSING and not is_same(revalidated, value):
        raise InvalidProblem(
            "start_from would change if it were validated again: give the Result, or JSON data "
            "that a model would write"
        )
    return data
