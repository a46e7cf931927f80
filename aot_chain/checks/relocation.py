"""Finding in the JSON the values that a validator has moved.

A check sees validated values, but a repair edits the JSON. The two differ if the list is a set, or
if a validator sorts, filters or changes it. Suppose that `["", "Zed", "Bad"]` is validated into
`["bad", "zed"]`, and a check refuses "bad". Index 0 would be the wrong item. So we validate each
written item as a list of one, which shows that "Bad" becomes "bad", and refuse index 2.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

from aot_chain.checks.memo import Judged, RememberedCheck
from aot_chain.checks.parts import Found, Part, Validate
from aot_chain.checks.snapshots import is_same
from aot_chain.checks.verdicts import Drop, Replace, Verdict
from aot_chain.effects import Program, Run
from aot_chain.notations.scanner import MISSING
from aot_chain.text import clip, letters


def relocate(
    part: Part,
    top: Part,
    data: Any,
    judged: list[Judged],
    check: RememberedCheck,
    validate: Validate,
) -> Program[list[Judged]]:
    """Return the verdicts that are not a pass, each with the location of its value in the JSON.

    `judged` has the verdicts of `check` on the validated values at the schema path `part`. `data`
    is the JSON at the enclosing path `top`, and `validate` validates one value alone. If a value
    cannot be traced to the JSON, the outermost list around it is refused instead.
    """
    written: list[Found] = yield Run(partial(list, _written_values(part, top, data, validate)))
    by_value: dict[str, list[Found]] = defaultdict(list)
    for found in written:
        by_value[repr(found.value)].append(found)
    passed = {repr(found.value) for found, verdict in judged if verdict is None}
    objections: dict[str, list[Judged]] = defaultdict(list)
    for found, verdict in judged:
        if verdict is not None:
            objections[repr(found.value)].append((found, verdict))

    located: list[Judged] = []
    lost: list[Judged] = []
    for name, group in objections.items():
        sources = [each for each in by_value[name] if is_same(each.value, group[0][0].value)]
        if not sources:
            lost += group
        elif name in passed or len(sources) == len(group):  # A check may refuse only the repeats.
            verdicts = [verdict for _, verdict in group]
            located += zip(sources[-len(group) :], verdicts, strict=False)
        else:  # A set has merged equal items.
            located += [(source, group[0][1]) for source in sources]
    if not lost:
        return located

    # A validator further up has changed the values. Most only change case, spaces or punctuation.
    others = [each for each in written if repr(each.value) not in objections]
    lookalikes: dict[str, list[Found]] = defaultdict(list)
    for found in others:
        lookalikes[letters(repr(found.value))].append(found)
    matches = [(lookalikes[letters(repr(found.value))], verdict) for found, verdict in lost]
    if all(len(sources) == 1 for sources, _ in matches):
        return located + [(sources[0], verdict) for sources, verdict in matches]
    # Otherwise trust the check on the written values, if it objects to just as many of them.
    verdicts = yield from check.verdicts([each.value for each in others])
    refused: list[Judged] = [pair for pair in zip(others, verdicts, strict=True) if pair[1]]
    if len(refused) == len(lost):
        return located + refused
    list_depth = [step.key for step in part.route[len(top.route) :]].index(None)
    for found, verdict in lost:
        holder = found._replace(location=found.location[:list_depth])
        located.append((holder, f"{clip(repr(found.value))}: {_reason(verdict)}"))
    return located


def _written_values(part: Part, top: Part, data: Any, validate: Validate) -> Iterator[Found]:
    """Yield each value at the schema path `part` in `data`, which is the JSON at the path `top`.

    Each item is validated as the only item of its innermost list, so that no validator can move it.
    Values that are filtered out or are invalid are skipped.
    """
    item_part = next(step for step in reversed(part.route) if step.key is None)
    list_part = item_part.parent
    assert list_part
    for item in item_part.find_values(MISSING, data, top):
        key = item.location[-1]
        alone = [item.written] if isinstance(key, int) else {key: item.written}
        validated = validate(list_part, alone)
        members = item_part.find_values(validated, alone, list_part)
        if validated is not MISSING and not members:
            continue  # The validator has filtered it out.
        value = members[0].value if len(members) == 1 else MISSING
        if value is MISSING:
            value = validate(item_part, item.written)
        for found in part.find_values(value, item.written, item_part):
            inner = found.value
            if inner is MISSING:
                inner = validate(part, found.written)
            if inner is not MISSING:
                yield Found((*item.location, *found.location), inner, found.written)


def _reason(verdict: Verdict) -> str:
    if isinstance(verdict, Replace):
        return f"it should be {clip(repr(verdict.value))}"
    return verdict.reason if isinstance(verdict, Drop) else str(verdict)
