"""Creative writing: what counts as a paragraph, and how a local model is asked for one."""

import random

import pytest

from aot_chain import PlanSelectWrite, Unsolved, WritingParser
from tests.samples import PASSAGE, PLANS, SENTENCES
from tests.server import Reply

JAPANESE = (
    "アレクサンダーは窓を開けた。水が沸いた。\n\nアレクサンダーは門で待った。誰も来なかった。"
)
LONG = "The rain had been falling on the old tin roof since noon."


@pytest.mark.parametrize(
    "reply",
    [
        "The kettle sang.\n\nNobody came.",
        "1. The kettle sang.\n2. Nobody came.",
        "**Paragraph one:** The kettle sang.\n\nShe sat. Nobody came.",
        "Rain fell. The kettle sang.\n\nThe kettle sang. Nobody came.",
        "The kettle sang. The kettle sang.\n\nShe sat. Nobody came.",
        "First paragraph: The kettle sang.\n\nShe sat. Nobody came.",
        "**Part One**\nThe kettle sang.\n\nShe sat. Nobody came.",
        "[Your text here] The kettle sang.\n\nShe sat. Nobody came.",
        "Rain fell. The kettle sang.\n\nAnd nobody came.",
    ],
)
def test_a_paragraph_must_be_more_than_its_ending(reply):
    with pytest.raises(Unsolved, match="nothing of its own"):
        WritingParser(problem=SENTENCES).parse(reply)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Rain fell.", "Rain fell."),
        (LONG, LONG.replace("noon", "dawn").replace("The rain", "Hail")),
        (LONG, f"She laid out six cups and her best spoons, and watched the gate all day. {LONG}"),
        (LONG, "The rain had been falling, so she laid out six cups and watched the gate."),
        ("Rain fell.", f"{LONG} {LONG}"),
        ("Rain fell.", "I am very sad. " * 12),
        ("Rain fell. Dogs barked. She sat.", "She sat. Rain fell. Dogs barked."),
        ("Rain fell.", "While we waited, a big grey bird came up the slipway."),
    ],
    ids=[
        "same",
        "reworded",
        "one sentence",
        "same opening",
        "itself",
        "loop",
        "shuffled",
        "example",
    ],
)
def test_paragraphs_must_not_repeat(first, second):
    with pytest.raises(Unsolved, match="paragraph 2 repeats"):
        WritingParser(problem=SENTENCES).parse(f"{first} The kettle sang.\n\n{second} Nobody came.")


@pytest.mark.parametrize(
    ("sentences", "passage"),
    [
        (SENTENCES, f"{LONG} The kettle sang.\n\nShe watched the old tin roof drip. Nobody came."),
        (["水开了。", "没有人来。"], "雨下了一整天。水开了。\n\n她坐在门口等。没有人来。"),
        (["水が沸いた。", "誰も来なかった。"], JAPANESE),
        (["Чайник запел."], "Весь день шёл дождь. Чайник запел."),
    ],
)
def test_real_paragraphs_pass(sentences, passage):
    assert WritingParser(problem=sentences).parse(passage).status == "unverified"


def test_paragraphs_that_are_only_their_endings_are_rewritten(server, run):
    first, second = PASSAGE.split("\n\n")
    server.script("\n\n".join(SENTENCES), first, "Rain fell. Nobody came.", second)
    result = run(PlanSelectWrite("openai:m"), SENTENCES)
    assert (result.answer, result.queries) == (PASSAGE, 4)
    assert "nothing of its own" in server.said(1)


def test_a_local_model_writes_a_paragraph_in_a_conversation_of_its_own(server, run):
    server.owner = "vllm"
    draft = f"{PLANS}Passage:\nRain fell. The kettle sang.\n\nNobody came."
    server.script(draft, *[" Nobody came."] * 10, " She waited. Nobody came.")
    result = run(PlanSelectWrite("openai:m"), SENTENCES)
    assert (result.answer, result.queries) == (PASSAGE, 12)
    assert "Plan 1" not in str(server.requests[1])
    assert "Idea 2." in server.said(1, -4) and "Rain fell" in server.said(1, -3)
    assert server.said(1) == "Paragraph 2:"


def test_a_local_model_that_never_stops_planning_still_writes_a_passage(server, run):
    server.owner = "vllm"
    plans = Reply("Plan 1: Tea.\n", then="endless", filler={"content": "and so on " * 20})
    server.script(plans, plans, *PASSAGE.split("\n\n"))
    result = run(PlanSelectWrite("openai:m"), SENTENCES)
    assert (result.answer, result.queries) == (PASSAGE, 4)
    assert result.usage.output_tokens < 4000


def test_a_long_passage_from_a_local_model_is_not_cancelled(server, run):
    server.owner = "vllm"
    rng = random.Random(0)
    first, second = (
        " ".join("".join(rng.choices("aeioulnrst", k=6)) for _ in range(300)) for _ in "12"
    )
    server.script(f"{PLANS}Passage:\n{first}. The kettle sang.\n\n{second}. Nobody came.")
    result = run(PlanSelectWrite("openai:m"), SENTENCES)
    assert (result.status, result.queries) == ("unverified", 1)


def test_the_label_of_a_repair_is_not_part_of_the_passage(server, run):
    server.script("Rain fell. The kettle sang.\n\nNo.", "**Paragraph 2:** She waited. Nobody came.")
    assert run(PlanSelectWrite("openai:m"), SENTENCES).answer == PASSAGE
