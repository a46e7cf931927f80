"""Reading `.ipuz` and `.puz` files, in the various forms that programs write."""

import json

import pytest

from aot_chain import AlgorithmicSearch, CrosswordParser, InvalidProblem, compare
from aot_chain.testing import ScriptedChatModel
from tests.tasks.test_input_forms import ipuz_file, puz_file

ANSWER = "answer:\nz a p\no # i\no w n"
DOWN = [[1, "Park"], [2, "Needle"]]
TOP, RIGHT, BOTTOM = [[1, 1], [2, 1], [3, 1]], [[3, 1], [3, 2], [3, 3]], [[1, 3], [2, 3], [3, 3]]


@pytest.fixture
def opened(tmp_path):
    """A function that writes a puzzle file, and parses a reply to that puzzle.

    It also asserts that the result's stored problem can be read back unchanged.
    """

    def parse(data, reply=ANSWER):
        path = tmp_path / ("x.ipuz" if b"ipuz.org" in data else "x.puz")
        path.write_bytes(data)
        result = CrosswordParser(problem=path, strict=False).parse(reply)
        assert CrosswordParser(problem=result.problem, strict=False).parse("").problem == (
            result.problem
        )
        return result

    return parse


def across(*clues, down=DOWN):
    return {"clues": {"Across": clues, "Down": down}}


def moved(cells, by=0, swap=False):
    return [[y + by, x + by] if swap else [x + by, y + by] for x, y in cells]


@pytest.mark.parametrize(
    "changes",
    [
        {"solution": [[{"value": v, "cell": 1} for v in row] for row in ("ZAP", "O#I", "OWN")]},
        {"solution": [[["Z", "T"], "A", "P"], ["O", None, "I"], list("own")]},
        {"puzzle": [["1", "_", "2"], ["_", "x", "_"], ["3", "_", "_"]], "block": "x", "empty": "_"},
        {"puzzle": [[1, {"style": "ring"}, 2], [0, None, 0], [3, 0, 0]], "styles": {"ring": {}}},
        across({"label": "1", "clue": "Hit"}, {"number": "3", "label": "III", "clue": "Have"}),
        across("Hit", "Have"),
        across([1.0, "Hit"], [3.0, "Have"]),
        across({"clue": "Hit", "cells": TOP}, {"clue": "Have", "cells": BOTTOM, "number": 3}),
        across(
            {"clue": "Hit", "cells": moved(TOP, -1)}, {"clue": "Have", "cells": moved(BOTTOM, -1)}
        ),
        across({"clue": "Hit", "cells": moved(TOP, swap=True)}, [3, "Have"]),
        {"clues": {"Across:Waagerecht": [[1, "Hit"], [3, "Have"]], "down": DOWN}},
        {"version": "http://ipuz.org/v2", "date": "2020-01-31", "notes": None},
    ],
)
def test_ipuz_forms(opened, changes):
    result = opened(ipuz_file(**changes))
    assert (result.problem["across"], result.score["games"]) == ({"1": "Hit", "3": "Have"}, 1)


@pytest.mark.parametrize(
    "link",
    [
        {"number": 3, "label": "3/2", "continued": [{"direction": "Down", "number": "2"}]},
        {"number": "3, 2"},
        {"label": "3/2D"},
        {"number": 3, "cells": BOTTOM + RIGHT},
    ],
)
def test_an_answer_that_runs_over_several_slots(opened, link):
    clue = {"clue": "Home needle", "enumeration": "3 3", **link}
    problem = opened(ipuz_file(**across([1, "Hit"], clue, down=DOWN[:1]))).problem
    assert problem["across"]["3"] == "Home needle [one answer, written over h3 + v2] (3,3)"
    assert problem["down"]["2"] == "See h3"


def test_a_slot_without_a_clue_can_be_filled_and_rescored(opened, tmp_path):
    assert opened(ipuz_file(**across([1, "Route (66)"]))).problem["across"]["3"] == "[no clue]"
    llm = ScriptedChatModel(ANSWER)
    report = compare("crossword", "aot", llm, data=tmp_path / "x.ipuz", progress=False)
    assert report.scores["aot"]["games"].mean == 1


@pytest.mark.parametrize(
    ("marked", "meant"),
    [
        ("10<sup>3</sup>", "10³"),
        ("2<sup>n+1</sup> on the 1<sup>st</sup>", "2^(n+1) on the 1st"),
        ("H<sub>2</sub>O", "H₂O"),
        ("One<br/>two &amp; <span class='x'>three</span>", "One two & three"),
        ("a < b, or <grin> > c", "a < b, or <grin> > c"),
        ("Wait\x85 1914\x9618, \x93so\x94", "Wait… 1914–18, “so”"),
        ('<img src="a.png" alt="a hen">', "[picture: a hen]"),
    ],
)
def test_markup_in_a_clue_becomes_equivalent_plain_text(opened, marked, meant):
    in_puz = puz_file(lambda file: file.clues.__setitem__(0, marked))
    for data in (in_puz, ipuz_file(**across([1, marked], [3, "Have"]))):
        assert opened(data).problem["across"]["1"] == meant


@pytest.mark.parametrize(
    "changes",
    [
        {"extensions": {b"GRBS": bytes(9), b"RTBL": b""}},
        {"solution": "ZAPO:IOWN", "fill": "----:----"},
        {"solution": "ZAPO:IOWN", "fill": "---------"},
    ],
)
def test_puz_forms(opened, changes):
    assert opened(puz_file(lambda file: vars(file).update(changes))).score["games"] == 1


@pytest.mark.parametrize("withheld", ["????.????", "----.----", "XXXX.XXXX", "ZAPO.IOW?"])
def test_a_puzzle_whose_solution_is_withheld_has_no_score(opened, withheld):
    rows = [list(withheld[at : at + 3].replace(".", "#")) for at in (0, 3, 6)]
    in_puz = puz_file(lambda file: setattr(file, "solution", withheld))
    for data in (in_puz, ipuz_file(solution=rows)):
        assert opened(data, "No idea.").score is None


@pytest.mark.parametrize("solution", [["???", "?#?", "???"], ["zap", "oxi", "own"]])
def test_a_typed_solution_must_have_every_letter_and_block(opened, solution):
    problem = opened(ipuz_file()).problem | {"solution": solution}
    with pytest.raises(InvalidProblem, match="of the solution needs a letter in each square"):
        CrosswordParser(problem=problem)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (across({"clue": "Part", "number": 1, "cells": TOP[:2]}), "clue 1 Across does not run"),
        (across([9, "Lost"]), "clue 9 Across starts no slot"),
        (across({"number": 1, "continued": [{"number": 8}]}), "continued at 8"),
        ({"puzzle": [[{"style": "bar"}]], "styles": {"bar": {"barred": "R"}}}, "barred"),
        ({"kind": ["http://ipuz.org/sudoku#1"]}, "holds no crossword"),
        ({"clues": {}}, "has no clues"),
        ({"clues": ["Hit"]}, "not a readable"),
        ({"puzzle": [[0] * 60]}, "1 to 50 squares"),
    ],
)
def test_an_ipuz_that_cannot_be_used_names_the_cause(opened, changes, cause):
    with pytest.raises(InvalidProblem, match=cause):
        opened(ipuz_file(**changes))


def test_a_clue_that_refers_to_a_printed_number_can_be_followed(tmp_path):
    clues = {"Across": [[1, "See 3-Across"], [3, "Be"]], "Down": [[1, "At"], [2, "So"]]}
    data = json.loads(ipuz_file(puzzle=[[1, 2], [3, 0]], clues=clues, solution=None))
    (path := tmp_path / "x.ipuz").write_text(json.dumps(data))
    llm = ScriptedChatModel("Place 3 Across: is")
    result = CrosswordParser().invoke(AlgorithmicSearch(llm, checked=False).invoke(path))
    assert result.words == {"h2": "is"}
    assert "h2. Be (2) | other clues call it 3 Across" in llm.requests[0][-1].text
