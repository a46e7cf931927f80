"""Turning messages into the tokens of a prompt, for a model that runs in this process.

A chat template is a program that comes with the model, and it may silently leave out a message.
Some ignore a system turn, and some loop over a list of parts and so write nothing for a string.
We therefore first render the conversation with a marker in place of each text. If a marker is
missing, we try another layout of the same messages, and raise an error if none works.

The same trick shows where an answer begins. We render one more marker as the model's own turn, and
keep what the template writes before it, such as the `<|channel|>final<|message|>` of gpt-oss.
"""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple

from aot_chain.local.decoding import Decoder
from aot_chain.local.sampling import Turns
from aot_chain.text import letters

_SEAM = "\ud800"
"""Splits the name of a special token, so that it stays text. No real text has a lone surrogate."""
_ANSWER = "marker-of-the-answer"
_OPEN_THINKING = re.compile(r"(?:<((?:\w+:)?think(?:ing)?|thought|reasoning)>|\[(THINK)\])\s*$")
_SWITCH = re.compile(r"(?<!\S)/\w+(?!\S)")
"""A word such as `/no_think`, which is meant for the template and may be taken out."""


class _Layout(NamedTuple):
    """One way to hand messages to a template."""

    has_two_roles: bool
    """Whether system and tool messages become part of the user's turns."""
    has_parts: bool
    """Whether each text is given as a list of one part."""

    def messages(self, turns: Sequence[tuple[str, str]]) -> list[dict[str, Any]]:
        if self.has_two_roles:
            groups = groupby(turns, lambda turn: "assistant" if turn[0] == "assistant" else "user")
            turns = [(role, "\n\n".join(text for _, text in group)) for role, group in groups]
        return [
            {"role": role, "content": [{"type": "text", "text": text}] if self.has_parts else text}
            for role, text in turns
        ]


_LAYOUTS = [_Layout(two_roles, parts) for parts in (False, True) for two_roles in (False, True)]


class ChatFormat:
    """The chat template and the tokenizer of one model."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        vocabulary = decoder.vocabulary
        special = filter(vocabulary.is_special_token, range(vocabulary.vocab_size))
        names = [name for token in special if len(name := vocabulary.decode_str([token])) > 1]
        self._special_names = re.compile("|".join(map(re.escape, names)) or "(?!)")
        self._layout_for = lru_cache(maxsize=64)(self._find_layout)
        self._header_for = lru_cache(maxsize=64)(self._find_answer_header)

    def encode(self, turns: Turns, may_think: bool) -> list[int]:
        """Return the prompt. A last turn of the assistant is a prefill, for it to continue."""
        turns = [(role, self._as_plain_text(text)) for role, text in turns]
        prefill = turns.pop()[1] if turns[-1][0] == "assistant" else ""
        roles = tuple(role for role, _ in turns)
        layout = self._layout_for(roles)
        if may_think and not prefill:
            text = self._render(layout, turns)
        else:
            text = self._render(layout, turns, enable_thinking=False) + self._header_for(roles)
            text += _thinking_closer(text) + prefill
        _require_whole_messages(turns, text)
        first, *others = text.split(_SEAM)
        tokens = self._decoder.tokenize(first)
        for piece in others:
            tokens += self._tokenize_continuation(piece)
        start = self._decoder.start_token
        return tokens if start is None or tokens[:1] == [start] else [start, *tokens]

    def _as_plain_text(self, text: str) -> str:
        return self._special_names.sub(lambda name: name[0][0] + _SEAM + name[0][1:], text)

    def _tokenize_continuation(self, text: str) -> list[int]:
        """SentencePiece puts a space before any text, so we give it a line break to put it on."""
        anchor = self._decoder.tokenize("\n")
        tokens = self._decoder.tokenize("\n" + text)
        if tokens[: len(anchor)] == anchor:
            return tokens[len(anchor) :]
        return self._decoder.tokenize(text)

    def _render(self, layout: _Layout, turns: Turns, **variables: Any) -> str:
        try:
            return self._decoder.render(layout.messages(turns), **variables)
        except Exception as error:
            raise ValueError(f"the model's chat template refuses the prompt: {error}") from None

    def _find_layout(self, roles: tuple[str, ...]) -> _Layout:
        """Return the first layout under which the template shows every message."""
        turns = _marked(roles)
        errors = []
        for layout in _LAYOUTS:
            try:
                text = self._render(layout, turns)
            except ValueError as error:
                errors.append(error)
                continue
            # A template that expects a string would print a list of parts as Python does.
            if all(marker in text for _, marker in turns) and "'text':" not in text:
                return layout
            errors.append(ValueError("the model's chat template leaves out part of the prompt"))
        raise errors[1]

    def _find_answer_header(self, roles: tuple[str, ...]) -> str:
        """Return what the template writes between the start of the model's turn and its answer."""
        layout, turns = self._layout_for(roles), _marked(roles)
        with suppress(ValueError):  # Some templates refuse a last turn of the assistant.
            prompt = self._render(layout, turns, enable_thinking=False)
            answered = self._render(layout, [*turns, ("assistant", _ANSWER)], enable_thinking=False)
            before, found, _ = answered.partition(_ANSWER)
            if found and before.startswith(prompt) and before[len(prompt) :].strip():
                return before[len(prompt) :]
        return ""


def _require_whole_messages(turns: Turns, prompt: str) -> None:
    """Raise an error if the template has cut a piece out of what the user wrote."""
    for role, text in turns:
        if role in ("user", "system") and text.strip() not in prompt:
            shown = letters(prompt)  # A template may trim or escape a text.
            pieces = _SWITCH.split(text)
            if not all(letters(p) in shown or letters(json.dumps(p)) in shown for p in pieces):
                raise ValueError(
                    f"the model's chat template cuts part of a {role} message. The message may "
                    "contain one of the template's marks, such as </think>"
                )


def _marked(roles: Sequence[str]) -> Turns:
    return [(role, f"marker-{index}-of-a-message") for index, role in enumerate(roles)]


def _thinking_closer(prompt: str) -> str:
    """Return the text that ends a block of thinking, if a prompt ends by opening one."""
    opener = _OPEN_THINKING.search(prompt[-40:])
    if not opener:
        return ""
    return f"\n</{opener[1]}>\n\n" if opener[1] else f"[/{opener[2]}]"
