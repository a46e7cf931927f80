"""`quoted_from`."""

import random
import re
import unicodedata

import pytest
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.prompts import ChatPromptTemplate
from pydantic import BaseModel

from aot_chain import Replace, quoted_from
from tests.outputs.samples import checked, told

LEASE = "The ﬁrst pay-\nment is not due  until the tenant’s “final” notice. It is $1,900."
WORDS = (
    "the first payment is not due until final official notice was well-known to a tenant's "
    "café office staff 1,900 12.5 $40 days after signing fluent re-sign 租金 每月 支付 ไม่ किराया"
).split()
NEVER = "Rent is never due."
CHECK = quoted_from()


class Answer(BaseModel):
    quotes: list[str]


def found(quote, source, check=CHECK):
    verdict = check(quote, source)
    return verdict.value if isinstance(verdict, Replace) else None


def test_a_true_quote_becomes_the_sources_own_text_with_no_call(call):
    reply = {"quotes": ["The first payment is not due", 'the tenant\'s "final" notice.']}
    chain = checked(Answer, reply, checks={"quotes[*]": CHECK})
    quotes = call(chain, LEASE).quotes
    assert quotes == ["The ﬁrst pay-\nment is not due", "the tenant’s “final” notice."]
    assert len(chain.llm.requests) == 1


def test_a_refusal_shows_the_closest_passage():
    replies = ({"quotes": ["The first payment is due until"]}, {"quotes_0": "payment is not due"})
    chain = checked(Answer, *replies, checks={"quotes[*]": CHECK})
    assert chain.invoke(LEASE).quotes == ["pay-\nment is not due"]
    assert re.search('closest passage is ".*ment is not due until', told(chain, 1))


@pytest.mark.parametrize(
    ("quote", "source"),
    [
        ("the rent is due", "the rent is not due"),
        ("refundable in all cases", "non-refundable in all cases"),
        ("paid in all cases", "un-\npaid in all cases"),
        ("legal in all cases", "illegal in all cases"),
        ("he said he can", "he said he can't"),
        ("the fee is 900", "the fee is 900.50"),
        ("900 is the fee", "1,900 is the fee"),
        ("5 is the change", "-5 is the change"),
        ("-5 is the change", "5 is the change"),
        ("the fee is 15", "the fee is 1.5"),
        ("take pages 1015 only", "take pages 10-\n15 only"),
        ("the fee is $900", "the fee is €900"),
        ("it is nowhere at all", "it is now here at all"),
        ("she will resign today", "she will re-sign today"),
        ("the area is 102", "the area is 10²"),
        ("he works for us", "he works for US"),
        ("a cafe is near", "a café is near"),
        ("租金应当在每月支付", "租金不应当在每月一日支付"),
        ("one ends two begins", ["one ends", "two begins"]),
        ("$900 for the year", "-$900 for the year"),
        ("-$900 for the year", "$900 for the year"),
        ("5 degrees in winter", "x=-5 degrees in winter"),
        ("50 for each share", "$.50 for each share"),
        ("the fine is 900", "the fine is 900\u202f000 euros"),
        ("500 euros are owed", "1\u00a0500 euros are owed"),
        ("罚款金额为100", "罚款金额为100万元"),
        ("refundable in all cases", "non-\n" + " " * 30 + "refundable in all cases"),
        ("", "anything at all"),
    ],
)
def test_other_words_are_refused(quote, source):
    assert isinstance(CHECK(quote, source), str)


@pytest.mark.parametrize(
    ("quote", "source", "span"),
    [
        ("Rent is due.", "So rent is due today", "rent is due"),
        ('"...rent is due..."', "So rent is due today", "rent is due"),
        ("a well-known fact", "a well-\r\n  known fact", "a well-\r\n  known fact"),
        ("you must pay", "One rule—you must pay—and soon", "you must pay"),
        ("you must pay", "you must pay¹ soon", "you must pay"),
        ("the oeuvre is complete", "the œuvre is com\ufffeplete", "the œuvre is com\ufffeplete"),
        ("2020年的租金已付", "共300。2020年的租金已付", "2020年的租金已付"),
        ("a pay- ment is due", "a pay-\nment is due", "a pay-\nment is due"),
        ("it fell by -5 points", "it fell by −5 points", "it fell by −5 points"),
        ("租金,应在每月一日支付", "他说：租金，应在每\n月一日支付。", "租金，应在每\n月一日支付"),
        ("rent is due now", "trent is due now; rent\u00a0is due now", "rent\u00a0is due now"),
    ],
)
def test_typography_does_not_count(quote, source, span):
    assert found(quote, source) == span and found(span, source) == span


def test_a_scrap_is_refused_unless_the_minimum_allows_it():
    assert re.search(r"too short.*It is \$1,900", CHECK("$1,900", LEASE))
    assert found("$1,900", LEASE, quoted_from(min_words=1)) == "$1,900"
    assert found("租金", "每月支付租金") is None


def typeset(words, rng):
    """Return the words as a PDF might give them."""

    def word(text):
        text = text.replace("fi", rng.choice(["fi", "ﬁ"])).replace("'", rng.choice("'’"))
        text = unicodedata.normalize(rng.choice(["NFC", "NFD"]), text)
        if text.isascii() and text.isalpha() and len(text) > 3:
            return text[:2] + rng.choice(["", "", "-\n", "\u00ad", "\u00ad\n"]) + text[2:]
        return text.replace("-", rng.choice(["-", "‐", "-\n"]))

    spaces = rng.choices([" ", " ", "\n", "  ", "\u00a0", " \r\n\t"], k=len(words))
    return "".join(space + word(text) for space, text in zip(spaces, words, strict=True)).strip()


@pytest.mark.parametrize("seed", range(200))
def test_variants_give_the_exact_span_and_any_other_word_is_refused(seed):
    rng = random.Random(seed)
    words = rng.sample(WORDS, rng.randint(5, 12))
    span = typeset(words, rng)
    before = "Unrelated text. " * rng.randrange(40)
    source = f"{before}{span} Then more text."
    place = CHECK.locate(rng.choice([" ".join(words), typeset(words, rng)]), source)
    assert (place.text, place.start) == (span, len(before))
    assert found(" ".join(words), source) == span

    at, other = rng.randrange(1, len(words) - 1), rng.choice([w for w in WORDS if w not in words])
    for middle in ([], [other], [other, words[at]], [words[at] + "s"]):
        assert found(" ".join([*words[:at], *middle, *words[at + 1 :]]), source) is None


def test_a_quote_is_located_in_its_document():
    documents = [Document("Pets are allowed."), Document(LEASE, metadata={"page": 2})]
    request = {"question": "Is the rent due now?", "documents": documents}
    check = quoted_from("documents")
    prompt = ChatPromptTemplate([("user", "{documents} {question}")])
    reply = {"quotes": ["is not due until"]}
    chain = checked(Answer, reply, prompt=prompt, checks={"quotes[*]": check})
    place = check.locate(chain.batch([request])[0].quotes[0], request)
    assert place.document is documents[1] and LEASE[place.start : place.end] == "is not due  until"
    assert check.locate("the rent due now", request) is None
    assert quoted_from(lambda r: r["question"]).locate("the rent due now", request).start == 3


@pytest.mark.parametrize(
    "said", [AIMessage(NEVER), ("ai", NEVER), {"role": "assistant", "content": NEVER}]
)
def test_the_models_own_words_are_no_source(said):
    messages = [HumanMessage("Rent is due today."), said]
    state = {"messages": messages, "structured_response": Answer(quotes=[NEVER])}
    assert found("Rent is due", state) and not found("Rent is never due", state)


@pytest.mark.parametrize(
    ("check", "quote", "given", "message"),
    [
        (quoted_from("text"), "a b c", {"question": "q"}, "no key 'text'"),
        (quoted_from("text"), "a b c", "a b c", "the request is text"),
        (quoted_from("text"), "a b c", {"text": None}, "must be text or Documents"),
        (CHECK, ["a b c"], "a b c", r"end the path with \[\*\]"),
    ],
)
def test_a_check_that_cannot_work_says_why(check, quote, given, message):
    with pytest.raises((TypeError, ValueError), match=message):
        check(quote, given)
