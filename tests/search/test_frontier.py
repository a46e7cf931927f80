"""Which fork is tried next, and at which place in the plan. The benchmark suite relies on both."""

import math
from dataclasses import dataclass
from itertools import accumulate

from aot_chain.notations.shapes import shape_of
from aot_chain.plans.tries import Tries, choose_step
from aot_chain.search.call import Choice
from aot_chain.search.frontier import Frontier

TEXT = shape_of(None)
PAIR = shape_of({"properties": {"a": {}, "b": {}}, "required": ["a", "b"]})


def drained(frontier, refused=()):
    return [start for start, _ in iter(lambda: frontier.take(refused), None)]


def grown(*choices, start="", logprob=0.0, shape=TEXT):
    frontier = Frontier({})
    frontier.grow(shape, start, logprob, [Choice(*choice) for choice in choices])
    return frontier


def test_a_fork_is_as_likely_as_all_of_its_tokens():
    frontier = grown(("a", -2.0, [("b", -2.5)]), ("x", -0.1, [("y", -1.0)]))
    assert [frontier.take() for _ in range(3)] == [("b", -2.5), ("ay", -3.0), None]


def test_a_fork_of_a_fork_keeps_its_parents_probability():
    frontier = grown(("x", -0.1, [("y", -1.0)]), start="b", logprob=-2.5)
    assert frontier.take() == ("by", -3.5)


def test_no_fork_is_taken_twice():
    frontier = grown(choice := ("a", -0.1, [("a", -0.1), (" a", -2), ("b", -1), ("<|end|>", -1)]))
    assert drained(frontier) == ["b"]
    frontier.grow(TEXT, "", 0.0, [Choice(*choice)])
    assert drained(frontier) == []


def test_a_fork_that_was_refused_elsewhere_comes_later_but_is_never_banned():
    starts = {"a": -0.5, "b": -1.0, "c": -2.0, "d": -3.0}
    assert drained(Frontier(starts), {"a"}) == ["b", "a", "c", "d"]


def test_only_a_value_forks_and_only_up_to_the_end_of_the_step():
    tokens = [" 1", ",", ' "', "b", '":', " 2", "}", " 3"]
    choices = [(token, -0.1, [(" 9", -1.0), ("c", -1.0)]) for token in tokens]
    starts = drained(grown(*choices, start=PAIR.opener, shape=PAIR))
    assert starts == [' {"a": 9', ' {"a": 1, "b": 9']


@dataclass(eq=False)
class Plan:
    length: int
    parent: "Plan | None"


def place(before=None, tokens=0, idle=0):
    plan = Plan(before.prefix.length + 1, before.prefix) if before else Plan(0, None)
    return Tries(plan, tokens=tokens + idle, idle_tokens=idle)


def chain(length):
    return list(accumulate(range(length), lambda before, _: place(before, 10), initial=place()))


def test_the_search_backtracks_after_about_eight_steps_worth_of_failed_tries():
    steps = chain(2)
    for idle, stays in [(80, True), (90, False)]:
        here = place(steps[-1], idle=idle)
        assert choose_step(here, [*steps, here], step_tokens=10) is (here if stays else steps[-1])


def test_the_search_returns_to_a_longer_plan_only_when_that_is_clearly_better():
    for tokens, stays in [(45, True), (55, True), (56, False)]:
        here = place(tokens=tokens)
        longer = place(here, tokens=110)
        assert (choose_step(here, [here, longer], step_tokens=10) is here) == stays


def test_many_ways_into_one_dead_end_send_the_search_further_back_than_one_way():
    for ways, goes_far in [(1, False), (8, True)]:
        steps = chain(6)
        ends = [place(steps[-1], idle=90) for _ in range(ways)]
        chosen = choose_step(ends[-1], [*steps, *ends], step_tokens=10)
        assert (chosen.prefix.length < 5) == goes_far


def test_one_hard_step_does_not_restart_a_long_plan():
    steps = chain(100)
    here = place(steps[-1], idle=500)
    assert choose_step(here, [*steps, here], step_tokens=10).prefix.length > 90


def test_three_plain_tries_alternate_with_three_that_give_the_commonest_reason():
    here, notes = place(0, 0), []
    for reason, step in [("'Rye' is shut", "Rye"), ("Ely is shut", "Ely"), ("too far", "Oban")]:
        here.add_reason(reason, step)
    for here.count in range(12):
        notes.append(here.reason_to_show())
    assert notes == 2 * ([None] * 3 + ["'Rye' is shut"] * 3)


def test_under_a_note_the_fields_that_the_model_was_sure_of_are_kept_first():
    for first, start in [(0.9, ' {"a": 1, "b":'), (0.5, PAIR.opener)]:
        here = place(0, 0)
        tokens = [(" 1", math.log(first)), (', "b":', 0.0), (" 2", -2.0), ("}", 0.0)]
        here.learn_confident_fields(PAIR, [Choice(*token, []) for token in tokens])
        assert drained(here.frontier("why", PAIR))[0] == start
        assert drained(here.frontier(None, PAIR)) == [PAIR.opener]
