"""The call that asks for one step, by prefill where the server continues one, or else by turns."""

import json
import re
from dataclasses import replace
from typing import Any, NamedTuple

from aot_chain import templates
from aot_chain.checks.plans import Prefix
from aot_chain.checks.steps import in_field
from aot_chain.notations.numbered import as_text_of, written
from aot_chain.notations.shapes import JsonShape, Shape
from aot_chain.search.call import Form
from aot_chain.search.plans import notes
from aot_chain.search.plans.reply import REGRET
from aot_chain.search.prompt import Prompt, Transcript

_FIELD = "step"
_ANOTHER_STEP = re.compile(r"[\W_]{0,4}(?i:step )?\d|[-*] |[{\[]")


def standing(prefix: Prefix) -> Transcript:
    """The plan's steps and their observations, with no dead end and no prose."""
    transcript = Transcript()
    for at in reversed([*prefix.upward()]):
        if at.step:
            transcript.keep([written(at.length, at.step.text)])
        if at.observation is not None:
            transcript.show(notes.observation(at.length, at.observation))
    return transcript


def _begun(prompt: Prompt, text: str) -> Prompt:
    if prompt.follow_up and prompt.follow_up[-1][0] == "assistant":
        *earlier, (_, plan) = prompt.follow_up
        return replace(prompt, follow_up=(*earlier, ("assistant", plan + text)))
    return prompt.then(("assistant", text))


class ByPrefill(NamedTuple):
    """The plan, the next number and `start` are the model's turn, which it goes on with."""

    shape: Shape
    start: str
    schema: dict[str, Any] | None = None
    """To hold the step to. A grammar begins at the reply, so `start` must then be empty."""

    def prompt(self, opening: Prompt, prefix: Prefix, note: str) -> Prompt:
        number = prefix.length + 1
        prompt = standing(prefix).after(opening, note)
        return _begun(prompt, f"{number}.{self.start}")

    def form(self, max_tokens: int) -> Form:
        def is_whole(reply: str) -> bool:
            text = self.start + reply
            is_astray = self.schema is None and self.shape.is_astray(text)
            return is_astray or self.shape.whole(text) is not None

        return Form(self.schema, self.schema is None, max_tokens, is_whole)

    def step(self, reply: str) -> str | None:
        text = self.start + reply
        return self.shape.whole(text) or text


class Ending(NamedTuple):
    """The plan alone is prefilled. If no number follows, the model has ended it."""

    def prompt(self, opening: Prompt, prefix: Prefix, note: str) -> Prompt:
        return standing(prefix).after(opening)

    def form(self, max_tokens: int) -> Form:
        def is_whole(reply: str) -> bool:
            text = reply.lstrip()
            return "\n" in text or len(text) > 200 or bool(_ANOTHER_STEP.match(text))

        return Form(max_tokens=max_tokens, is_whole=is_whole)

    def step(self, reply: str) -> str | None:
        """None for the end, and an empty step where there is more to come. An apology is no end."""
        return "" if _ANOTHER_STEP.match(reply.lstrip()) or REGRET.search(reply) else None


def json_form(schema: dict[str, Any] | None, max_tokens: int | None = None) -> Form:
    """We hang up at the object's end, because a grammar lets a model pad it with white space."""

    def is_whole(reply: str) -> bool:
        text = reply.strip()
        return text.startswith("{") and text.endswith("}") and JsonShape({}).whole(text) is not None

    return Form(schema, False, max_tokens, is_whole)


class ByTurn(NamedTuple):
    """The user asks for the next step, as structured output."""

    schema: dict[str, Any] | None
    may_end: bool

    @property
    def _is_bare(self) -> bool:
        """Providers hold a reply only to an object, so anything else goes in a field."""
        return self.schema is not None and self.schema.get("type") == "object" and not self.may_end

    def prompt(self, opening: Prompt, prefix: Prefix, note: str) -> Prompt:
        number = prefix.length + 1
        wording = "plan_write_step" if self._is_bare else "plan_write_field"
        parts = [note, templates.fill(wording, number=number, field=_FIELD)]
        parts.append(templates.text("plan_or_null") if self.may_end else "")
        return standing(prefix).after(opening, " ".join(filter(None, parts)))

    def form(self, max_tokens: int) -> Form:
        schema = (
            self.schema if self._is_bare else in_field(_FIELD, self.schema, nullable=self.may_end)
        )
        return json_form(schema, max_tokens)

    def step(self, reply: str) -> str | None:
        try:
            data, _ = json.JSONDecoder().raw_decode(reply, reply.index("{"))
            data = data if self._is_bare else data[_FIELD]
        except (ValueError, KeyError, RecursionError):
            return " " if self.schema is None else reply
        if data is None and self.may_end:
            return None
        return written(1, as_text_of(self.schema, data), fenced=self.schema is None).removeprefix(
            "1."
        )


Draw = ByPrefill | Ending | ByTurn
