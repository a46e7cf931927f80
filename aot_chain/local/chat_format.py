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
"""A mark that is put inside a special token's name in a message, so that the name is tokenized in
two pieces and stays text. It is a lone surrogate, which no real text has."""
_ANSWER = "marker-of-the-answer"
"""The marker that is rendered as the model's own turn, to find where an answer begins."""
_OPEN_THINKING = re.compile(r"(?:<((?:\w+:)?think(?:ing)?|thought|reasoning)>|\[(THINK)\])\s*$")
"""Matches a tag that opens a block of thinking, such as `<think>`, at the end of a prompt."""
_SWITCH = re.compile(r"(?<!\S)/\w+(?!\S)")
"""Matches a word such as `/no_think`, which is meant for the template and may be removed by it."""


class _Layout(NamedTuple):
    """One way to hand messages to a template."""

    has_two_roles: bool
    """Whether system and tool messages become part of the user's turns."""
    has_parts: bool
    """Whether each text is given as a list of one part."""

    def messages(self, turns: Sequence[tuple[str, str]]) -> list[dict[str, Any]]:
        """Convert `(role, text)` pairs to the message dicts of this layout."""
        if self.has_two_roles:
            groups = groupby(turns, lambda turn: "assistant" if turn[0] == "assistant" else "user")
            turns = [(role, "\n\n".join(text for _, text in group)) for role, group in groups]
        messages: list[dict[str, Any]] = []
        for role, text in turns:
            content = [{"type": "text", "text": text}] if self.has_parts else text
            messages.append({"role": role, "content": content})
        return messages


_LAYOUTS = [
    _Layout(has_two_roles=False, has_parts=False),
    _Layout(has_two_roles=True, has_parts=False),
    _Layout(has_two_roles=False, has_parts=True),
    _Layout(has_two_roles=True, has_parts=True),
]
"""The layouts in the order in which they are tried."""


class ChatFormat:
    """Builds the tokens of a prompt from messages, with one model's chat template and tokenizer."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        vocabulary = decoder.vocabulary
        special = filter(vocabulary.is_special_token, range(vocabulary.vocab_size))
        decoded = (vocabulary.decode_str([token]) for token in special)
        names = [name for name in decoded if len(name) > 1]
        # If there are no such names, the pattern is one that never matches.
        self._special_names = re.compile("|".join(map(re.escape, names)) or "(?!)")
        self._layout_for = lru_cache(maxsize=64)(self._find_layout)
        self._header_for = lru_cache(maxsize=64)(self._find_answer_header)

    def encode(self, turns: Turns, may_think: bool) -> list[int]:
        """Return the tokens of the prompt for a conversation.

        If the last turn is the assistant's, it is a prefill for the model to continue. Thinking is
        turned off if there is a prefill, or if `may_think` is false.
        """
        turns = [(role, self._as_plain_text(text)) for role, text in turns]
        prefill = ""
        if turns[-1][0] == "assistant":
            _, prefill = turns.pop()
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
        if start is None or tokens[:1] == [start]:
            return tokens
        return [start, *tokens]

    def _as_plain_text(self, text: str) -> str:
        """Put a `_SEAM` in the name of each special token in a text, so that it stays text."""
        return self._special_names.sub(lambda name: name[0][0] + _SEAM + name[0][1:], text)

    def _tokenize_continuation(self, text: str) -> list[int]:
        """Tokenize text that continues earlier text, without adding a space before it.

        SentencePiece puts a space before any text. So we tokenize the text after a line break, and
        remove the line break's tokens.
        """
        anchor = self._decoder.tokenize("\n")
        tokens = self._decoder.tokenize("\n" + text)
        if tokens[: len(anchor)] == anchor:
            return tokens[len(anchor) :]
        return self._decoder.tokenize(text)

    def _render(self, layout: _Layout, turns: Turns, **variables: Any) -> str:
        """Apply the chat template to some turns. Any error in the template becomes `ValueError`."""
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
        # Report the error for two roles and plain strings, the layout that most templates accept.
        raise errors[1]

    def _find_answer_header(self, roles: tuple[str, ...]) -> str:
        """Return what the template writes between the start of the model's turn and its answer."""
        layout = self._layout_for(roles)
        turns = _marked(roles)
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
    """Return a conversation with these roles, in which each text is a distinct marker."""
    return [(role, f"marker-{index}-of-a-message") for index, role in enumerate(roles)]


def _thinking_closer(prompt: str) -> str:
    """Return the text that ends a block of thinking, if a prompt ends by opening one."""
    opener = _OPEN_THINKING.search(prompt[-40:])
    if not opener:
        return ""
    angle_tag, square_tag = opener.groups()
    if angle_tag:
        return f"\n</{angle_tag}>\n\n"
    return f"[/{square_tag}]"
