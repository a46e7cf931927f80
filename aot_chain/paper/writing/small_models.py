"""How a model on the user's own machine is asked to write.

Such a model is usually small. Asked to repair a paragraph under the instructions for the whole
task, it writes five more plans. So a repair is a conversation of its own, in which every reply is
one paragraph. The worked example and the good paragraphs so far are its earlier turns.
"""

from collections.abc import Sequence

from aot_chain import templates
from aot_chain.search.prompt import Prompt

_PLAN_CHARACTERS = 2000
"""A generous length for all the plans of a reply."""
_PARAGRAPH_CHARACTERS = 800
"""A generous length for one paragraph, without its required sentence."""
_REPEATED_CHARACTERS = 80
"""An overlong reply is cut off once this many of its last characters repeat earlier text."""
_MOST_OVERRUN = 3
"""A reply that does not repeat itself is cut off at this multiple of its expected length."""


def _requests(plan: str, sentences: Sequence[str]) -> list[str]:
    """Return the user turn that asks for each paragraph. The first turn also gives the plan."""
    requests = [
        templates.fill("writing_next_paragraph", number=number, sentence=sentence)
        for number, sentence in enumerate(sentences, 1)
    ]
    opening = templates.fill("writing_new_story", plan=plan)
    return [f"{opening}\n\n{requests[0]}", *requests[1:]]


def _replies(paragraphs: Sequence[str]) -> list[str]:
    return [f"{label(number)} {text}" for number, text in enumerate(paragraphs, 1)]


def label(number: int) -> str:
    """Return the label with which the model's reply for paragraph `number` begins."""
    return templates.fill("writing_paragraph_label", number=number)


def next_paragraph(
    plan: str, sentences: Sequence[str], written: Sequence[str], shows_example: bool
) -> Prompt:
    """Return the prompt that asks for the next paragraph, after the `written` paragraphs.

    `plan` is the story's plan, and `sentences` are the required last sentences of all its
    paragraphs. With `shows_example`, a worked example comes first.
    """
    examples: tuple[tuple[str, str], ...] = ()
    if shows_example:
        endings = templates.text("writing_example_sentences").splitlines()
        requests = _requests(templates.text("writing_example_plan"), endings)
        replies = _replies(templates.text("writing_example_passage").split("\n\n"))
        examples = tuple(zip(requests, replies, strict=False))
    first, *later = _requests(plan, sentences[: len(written) + 1])
    prompt = Prompt(templates.text("writing_by_paragraph"), first, examples)
    for reply, request in zip(_replies(written), later, strict=True):
        prompt = prompt.then(("assistant", reply), ("user", request))
    return prompt


def expected_characters(sentences: Sequence[str], with_plans: bool) -> int:
    """Return a generous length, in characters, for a reply with a paragraph for each sentence.

    `with_plans` adds room for the plans that come before the passage.
    """
    paragraphs = sum(_PARAGRAPH_CHARACTERS + len(sentence) for sentence in sentences)
    return paragraphs + (_PLAN_CHARACTERS if with_plans else 0)


def has_run_away(expected: int, reply: str) -> bool:
    """Return whether a reply has so overrun its `expected` length that it should be cut off.

    `expected` is in characters. A reply is cut off if it is longer than that and repeats itself, or
    is several times too long. The model's thinking does not count towards the length.
    """
    answer = reply.rpartition("</think>")[2]
    if len(answer) <= expected or "<think>" in answer:
        return False
    is_looping = answer[-_REPEATED_CHARACTERS:] in answer[:-1]
    return is_looping or len(answer) > _MOST_OVERRUN * expected
