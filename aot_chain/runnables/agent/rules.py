"""The schemas and checks that an agent's tool calls and structured response must pass."""

import warnings
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple

from langchain.agents.structured_output import ToolStrategy
from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool

from aot_chain.checks.arguments import Tool
from aot_chain.checks.concurrency import DEFAULT_CONCURRENCY
from aot_chain.checks.judge import Checks, Judge, checks_by_part
from aot_chain.checks.outputs import Output
from aot_chain.checks.parts import Part, Reasons
from aot_chain.checks.verdicts import PathCheck
from aot_chain.effects import Program
from aot_chain.outputs.document import Document

PathChecks = Mapping[str, PathCheck]

_DISPATCH_TOOL = "call_tool"
"""The tool through which LangChain's `ToolSearchMiddleware` calls the tools that it hides."""
_TYPO_SIMILARITY = 0.8
"""The `difflib` ratio from which a name is taken for a typo. "refnud" and "refund" score 0.83."""


class Rule(NamedTuple):
    """The schema of a tool's arguments or of a structured response, with the checks on it."""

    root: Part
    checks: Checks

    def _judge(self, state: Any) -> Judge:
        concurrency = ensure_config().get("max_concurrency") or DEFAULT_CONCURRENCY
        return Judge(self.checks, state, concurrency)

    def apply(self, data: Any, state: Any) -> Program[Document]:
        """Check some JSON, and return it as a `Document` with any `Drop` or `Replace` applied.

        The document's `faults` is empty if it passed. Each check gets the agent's `state` as its
        second argument.
        """
        document = Document(self.root, self._judge(state), data)
        yield from document.check()
        return document

    def faults_of_value(self, value: Any, data: Any, state: Any) -> Program[Reasons]:
        """Return the faults of an object that LangChain has already made from the JSON `data`.

        The object is not edited, so a `Drop` or a `Replace` counts as a fault.
        """
        judgement = yield from self._judge(state).read(self.root, data, validated=value)
        replaced = dict.fromkeys(judgement.replacements, "a check would replace it")
        return replaced | judgement.drops | judgement.faults


class ToolRule(NamedTuple):
    """One of the agent's tools, with its parsed schema and the rule for its arguments."""

    given: Any
    """The tool as the agent lists it."""
    tool: Tool
    rule: Rule


class _OutputRules(NamedTuple):
    """A response format, with the rule for each of its schemas by the name of its tool."""

    response_format: Any
    rules: dict[str, Rule]


def by_name(tools: Iterable[Any]) -> dict[str, Any]:
    """Index LangChain tools and tool dicts by their names. Any other entry is left out."""
    return {_name_of(tool): tool for tool in tools if isinstance(tool, BaseTool | Mapping)}


def _name_of(tool: BaseTool | Mapping[str, Any]) -> str:
    """Return a tool's name. A provider's built-in tool may have only a type, which is used."""
    if isinstance(tool, BaseTool):
        return tool.name
    return str(tool.get("function", tool).get("name") or tool.get("type"))


class AgentRules:
    """The rules of an agent's tools and structured response, shared by all of its turns.

    Reading a schema is slow, so each rule is built once and cached.
    """

    def __init__(self, tools: Mapping[str, PathChecks], output: PathChecks) -> None:
        self._tool_checks = tools
        self._output_checks = output
        self._tools: dict[str, ToolRule] = {}
        self._outputs: _OutputRules | None = None
        """The latest response format, and the rules that were built for it."""
        self._reported: set[str] = set()
        """The names of the absent tools that have already caused a warning."""

    def verify(self, tools: Mapping[str, Any]) -> None:
        """Raise an error for checks whose path or tool name is wrong, before the model is asked."""
        for name in self._tool_checks.keys() - self._tools.keys():
            if name in tools:
                self.for_tool(name, tools[name])
            else:
                self._report_absent(name, tools)

    def _report_absent(self, name: str, tools: Mapping[str, Any]) -> None:
        """Warn or raise an error about checks for a tool that the agent does not have.

        Other middleware may add the tool later. So this is an error only if the name looks like a
        typo, or if the tool could be called in a way that skips its checks.
        """
        if _DISPATCH_TOOL in tools:
            raise ValueError(
                f"{name!r} can be called through {_DISPATCH_TOOL!r}, where its checks would not "
                "run: put CheckedMiddleware before ToolSearchMiddleware"
            )
        unchecked = {other.lower(): other for other in tools if other not in self._tool_checks}
        if close := get_close_matches(name.lower(), unchecked, 1, _TYPO_SIMILARITY):
            similar = unchecked[close[0]]
            raise ValueError(
                f"there are checks for {name!r}, but the tools are {', '.join(tools)}. Did you "
                f"mean {similar!r}? If {name!r} is added later, also list {similar!r}: {{}} in "
                "tools= to show that it is not a typo"
            )
        if name not in self._reported:
            self._reported.add(name)
            message = f"there are checks for {name!r}, but the agent has no such tool yet"
            warnings.warn(message, stacklevel=2)

    def for_tool(self, name: str, given: Any) -> ToolRule:
        """Return the schema and checks of `given`, a LangChain tool or tool dict called `name`.

        The result is cached by name, and is rebuilt if a different tool now has that name.
        """
        known = self._tools.get(name)
        if known and (known.given is given or (isinstance(given, dict) and known.given == given)):
            return known
        is_dict = not isinstance(given, BaseTool)
        if is_dict and given.keys().isdisjoint(("function", "parameters", "input_schema")):
            tool = Tool({"name": name, "parameters": {}})  # A provider's own tool has no schema.
        else:
            tool = Tool(given)
        rule = Rule(tool.root, checks_by_part(tool.root, self._tool_checks.get(name, {})))
        tool_rule = ToolRule(given, tool, rule)
        self._tools[name] = tool_rule
        return tool_rule

    def for_outputs(self, response_format: Any) -> dict[str, Rule]:
        """Return the schema and checks of each kind of structured response that the agent allows.

        The keys are the names that LangChain gives the schemas as tools. A union has several, and
        the dict is empty if `response_format` is None.
        """
        known = self._outputs
        if known is None or known.response_format is not response_format:
            known = _OutputRules(response_format, self._read_outputs(response_format))
            self._outputs = known
        return known.rules

    def _read_outputs(self, response_format: Any) -> dict[str, Rule]:
        """Build a rule for each schema of a response format, with the checks on its paths."""
        checks = self._output_checks
        roots = {
            spec.name: Output(spec.schema, None, False).root for spec in _specs(response_format)
        }
        if checks and not roots:
            raise ValueError(
                "there are checks for the output, but the agent has no response_format"
            )
        for path in checks:
            if not any(root.has(path) for root in roots.values()):
                next(iter(roots.values())).find(path)  # Raises an error that lists the paths.
        rules = {}
        for name, root in roots.items():
            own = {path: check for path, check in checks.items() if root.has(path)}
            rules[name] = Rule(root, checks_by_part(root, own))
        return rules


def _specs(response_format: Any) -> list[Any]:
    """Return LangChain's description of each schema in a response format. A union has several."""
    if response_format is None:
        return []
    if isinstance(response_format, ToolStrategy):
        return response_format.schema_specs
    is_bare = isinstance(response_format, type | Mapping)
    schema: Any = response_format if is_bare else response_format.schema
    return ToolStrategy(schema).schema_specs
