"""Reading the built-in tasks' problems in the many forms that people type and save them in."""

import json
from random import Random

import puz
import pytest

from aot_chain import AoTOutputParser, AoTRunnable, InvalidProblem, ProposeWords
from aot_chain.testing import ScriptedChatModel
from tests.samples import ACROSS, CLUES, DOWN, NAMES, ROWS


def read(task, problem):
    return AoTOutputParser(task, problem, strict=False).parse("").problem


@pytest.mark.parametrize(
    "typed",
    [
        "1, 10, 11, 13",
        "1,10,11,13",
        "[1 10 11 13]",
        "(1; 10; 11; 13)",
        "1 10 11 13.",
        "１　１０　１１　１３",
        "A 10 J K",
        "k, j, 10 and a",
        "Numbers: 1\t10\n11 13",
        "1 10 11 13 -> 24",
        ("A", 10.0, "11", 13),
        '{"Numbers": [1, 10, 11, 13]}',
        '["A", "10", "J", "K"]',
    ],
)
def test_game24_numbers_are_read_in_many_forms(typed):
    assert read("game24", typed) == {"numbers": [13, 11, 10, 1], "target": 24}


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("1,000 2 3", "one number or two"),
        ("1.5 2 3", "not a whole number"),
        ("-1 2 3", "outside the range"),
        ("9" * 5000 + " 1 2", "not a whole number"),
        ("1 " * 600_000, "larger than the limit"),
        ("[" * 50_000, "nested deeper"),
    ],
    ids=lambda value: value[:12],
)
def test_unreadable_game24_numbers_name_the_cause(typed, cause):
    with pytest.raises(InvalidProblem, match=cause):
        read("game24", typed)


def labelled(across, down):
    lines = [across.format(n + 1, clue) for n, clue in enumerate(ACROSS)]
    return lines + [down.format(n + 1, clue) for n, clue in enumerate(DOWN)]


PRINTED = [
    "Mini",
    "ACROSS",
    *(f"{n}\t{c}" for n, c in zip((1, 6, 7, 8, 9), ACROSS, strict=True)),
    "",
    "**Down:**",
]
PRINTED += [f"{n}. {clue.replace(' to ', ' to' + chr(10))}" for n, clue in enumerate(DOWN, 1)]


@pytest.mark.parametrize(
    "typed",
    [
        "\n".join(labelled("h{}. {}", "v{}. {}")),
        "\r\n".join(labelled("H{}: {}", "V{}: {}")[::-1]),
        "\n".join(labelled("{}A {} (5)", "{}D {} (5)")),
        "\n\n".join(labelled("{} Across: {}", "{}-Down. {}")),
        labelled("{}a) {}", "{}d) {}"),
        "\n".join(PRINTED),
        "\n".join(CLUES),
        "\n".join([*PRINTED, "Solution", *ROWS]),
        "\n".join([*PRINTED, "", *["_____"] * 5]),
        "\n".join(PRINTED).replace("\t", "\n").replace("ACROSS", "Across\n------"),
        {"Across": ACROSS, "Down": dict(enumerate(DOWN, 1))},
        dict(zip(NAMES, CLUES, strict=True)),
    ],
)
def test_crossword_clues_are_read_in_many_layouts(typed):
    assert read("crossword", typed) == read("crossword", CLUES)


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
)
def test_a_file_is_read_in_any_common_encoding(tmp_path, encoding):
    clues = ["Café’s “special”", *CLUES[1:]]
    (tmp_path / "c.txt").write_text("\n".join(clues) + "\n\n", encoding=encoding, newline="\r\n")
    assert read("crossword", tmp_path / "c.txt") == read("crossword", clues)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("end", ["", "?"])
@pytest.mark.parametrize(
    "text",
    ["# # _ _ _\n# _ _ _ _\nWhich squares of this grid are blocks", '{"question": "€15, or less"}'],
)
def test_a_file_with_many_symbols_is_decoded_at_odd_and_even_lengths(tmp_path, text, end, encoding):
    (tmp_path / "q.txt").write_text(text + end, encoding=encoding)
    assert read("qa", tmp_path / "q.txt") == text + end


@pytest.mark.parametrize("text", ["What is ½ of £8?", "龘靐齉是什么意思?", "Ça va?", "x ≥ 3 → ?"])
def test_a_short_utf_8_file_is_never_taken_for_another_encoding(tmp_path, text):
    (tmp_path / "q.txt").write_text(text, encoding="utf-8")
    assert read("qa", tmp_path / "q.txt") == text


def test_a_binary_file_is_refused(tmp_path):
    (tmp_path / "q.png").write_bytes(b"\x89PNG\r\n\x1a\n" + Random(0).randbytes(999))
    with pytest.raises(InvalidProblem, match="is not text"):
        read("qa", tmp_path / "q.png")


BLOCKED = "CA_\n_#_\n___\nAcross\n1. Pet\n3. Spot\nDown\n1. Fish\n2. Small child"


def test_a_grid_with_blocks_and_given_letters():
    parser = AoTOutputParser("crossword", BLOCKED, strict=False)
    result = parser.parse(
        "Place 1 Across: cat\nPlace v1: hod\nPlace 1D: cod\nPlace v2: tot\nPlace h3: dot"
    )
    assert (result.answer, result.status) == (["cat", "o#o", "dot"], "unverified")
    assert parser.parse("answer:\nb a t\no # o\nd o t").status == "failed"


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("\n".join(labelled("h{}. {}", "v{}. {}")[:-1]), "5 clues across and 4 down"),
        ("\n".join(labelled("h{}. {} (6)", "v{}. {}")), "line 1: the clue says 6 letters"),
        (BLOCKED.replace("3. Spot", "1. Spot"), "line 6: a second clue for h1"),
        (BLOCKED.replace("3. Spot\n", ""), "no clue for 3 across"),
        (BLOCKED.replace("_#_", "_#"), "row 2 has 2 squares"),
        (BLOCKED.split("___\n")[1].replace("3.", "4."), "line 3: .* give its grid"),
        (
            {"across": ACROSS, "down": DOWN, "words": {"h1": "stump", "v1": "coops"}},
            "does not fit v1",
        ),
    ],
)
def test_unreadable_crosswords_name_the_cause(typed, cause):
    with pytest.raises(InvalidProblem, match=cause):
        read("crossword", typed)


def puz_file(change=lambda file: None):
    file = puz.Puzzle()
    file.width = file.height = 3
    file.solution, file.fill = "ZAPO.IOWN", "-A--.----"
    file.clues = ["Hit", "Park", "Needle", "Have"]
    change(file)
    return file.tobytes()


def ipuz_file(**changes):
    data = {
        "version": "http://ipuz.org/v1",
        "kind": ["http://ipuz.org/crossword#1"],
        "dimensions": {"width": 3, "height": 3},
        "puzzle": [[1, {"cell": 0, "value": "A"}, 2], [0, "#", 0], [3, 0, 0]],
        "solution": [list("ZAP"), list("O#I"), list("OWN")],
        "clues": {
            "Across": [[1, "<i>Hit</i>"], {"number": 3, "clue": "Have"}],
            "Down": [[1, "Park"], [2, "Needle"]],
        },
    }
    return json.dumps(data | changes).encode()


@pytest.mark.parametrize(
    ("name", "data"), [("x.puz", puz_file()), ("x.IPUZ", ipuz_file())], ids=["puz", "ipuz"]
)
def test_a_files_solution_is_used_for_scoring_and_never_reaches_a_prompt(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    llm = ScriptedChatModel(["", "answer:\nt a p\no # i\no w n"])
    result = AoTOutputParser().invoke(
        AoTRunnable("crossword", llm, shots=0).invoke(tmp_path / name)
    )
    assert result.problem["grid"] == ["_a_", "_#_", "___"]
    assert (result.problem["across"], result.problem["down"]) == (
        {"1": "Hit", "3": "Have"},
        {"1": "Park", "2": "Needle"},
    )
    assert result.score == {"words": 0.5, "letters": 7 / 8, "games": 0}
    assert not any("z" in messages[-1].text.lower() for messages in llm.requests)


def test_a_locked_puzzle_opens_unscored(tmp_path):
    (tmp_path / "x.puz").write_bytes(puz_file(lambda file: file.lock_solution(1234)))
    assert AoTOutputParser("crossword", tmp_path / "x.puz").parse("Place h1: zap").score is None


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        (
            "x.puz",
            puz_file(lambda file: setattr(file, "puzzletype", puz.PuzzleType.Diagramless)),
            "diagramless",
        ),
        (
            "x.puz",
            puz_file(
                lambda file: file.extensions.update({b"GRBS": b"\1" + bytes(8), b"RTBL": b" 0:ZZ;"})
            ),
            "rebus",
        ),
        ("x.puz", puz_file()[:60], "not a readable"),
        ("x.ipuz", ipuz_file(solution=[["ZZ", "A", "P"]]), "rebus"),
        ("x.ipuz", ipuz_file(kind=["http://ipuz.org/crossword/diagramless#1"]), "diagramless"),
        ("x.ipuz", b"{", "not a readable"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unsupported_crossword_files_name_the_cause(tmp_path, name, data, cause):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(InvalidProblem, match=cause):
        read("crossword", tmp_path / name)


def test_published_crossword_files_are_read(data_dir):
    first = read("crossword", data_dir / "crossword-files" / "first.ipuz")
    assert len(first["across"]) + len(first["down"]) == 31 and "fun" in first["grid"][1]
    assert read("crossword", first) == first
    assert read("crossword", data_dir / "crossword-files" / "unicode.puz")["across"]


def test_a_large_grid_gets_a_consistent_warm_start():
    rng = Random(0)
    rows = ["".join(rng.choices("aeiost", k=21)) for _ in range(21)]
    words = {f"h{n}": row for n, row in enumerate(rows, 1)}
    words |= {f"v{n}": "".join(column) for n, column in enumerate(zip(*rows, strict=True), 1)}
    reply = "\n".join(f"{name}: {word[::-1]}, {word}" for name, word in words.items())
    assert (
        ProposeWords(ScriptedChatModel(reply))
        .invoke({"across": ["a"] * 21, "down": ["d"] * 21})
        .words
        == words
    )


@pytest.mark.parametrize(
    "sentences",
    [
        ["Dr. Lee paid $3.50 for it.", "Was it worth it?", "No!"],
        ['She said, "Stop. Wait here."', "“Why?” he asked.", "J. K. Ames of the U.S. Navy left."],
        ['They say "orange" but I prefer "pink".', "So do I.", "It ends... here."],
    ],
)
def test_sentences_are_split_from_prose_lines_or_a_numbered_list(sentences):
    numbered = "\n".join(f"{n}. {sentence}" for n, sentence in enumerate(sentences, 1))
    for typed in (" ".join(sentences), "\n".join(sentences), numbered):
        assert read("creative_writing", typed) == sentences


def test_a_string_that_does_not_split_as_asked_says_so():
    with pytest.raises(InvalidProblem, match=r"splits into 2 sentences: give a list"):
        read("creative_writing", {"sentences": "One. The heat Two.", "paragraphs": 3})


@pytest.mark.parametrize("clue", ["1984 author", "V8 ingredient"])
def test_a_clue_may_begin_like_a_label(clue):
    typed = "\n".join(["Across", clue, *ACROSS[1:], "Down", *DOWN])
    assert read("crossword", typed)["across"]["1"] == clue
