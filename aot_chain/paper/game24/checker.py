"""Checking a search of the Game of 24, line by line."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from aot_chain import templates
from aot_chain.effects import Program, at_once
from aot_chain.paper.answers import untag
from aot_chain.paper.game24 import expression, lines, notation, rules
from aot_chain.paper.game24.lines import Line, MoveLine
from aot_chain.paper.game24.rules import Game, Move, State
from aot_chain.search.checker import NO_ANSWER, Checker, Retreat, Verdict, failed
from aot_chain.search.loop import Ruling, finish, keep
from aot_chain.text import clip, plain
from aot_chain.tree import ROOT

_DISMISSED, _LISTED, _EXPLORED = range(3)


def _left_are(state: State) -> str:
    return templates.fill("game24_numbers_left", numbers=notation.listed(state))


def _value_is(move: Move) -> str:
    return templates.fill("game24_value_is", move=move, value=move.value)


@dataclass(eq=False)
class Branch:
    node: int
    state: State
    parent: "Branch | None" = None
    path: tuple[Move, ...] = ()
    sound: bool = True
    """False below a slip, whose numbers a lenient reading follows as the model did."""
    depth_of_work: int = _DISMISSED
    marker: str = ""
    is_skipped: bool = False
    children: dict[Move, "Branch"] = field(default_factory=dict)

    def upward(self) -> Iterator["Branch"]:
        at: Branch | None = self
        while at:
            yield at
            at = at.parent


class Game24Checker(Checker):
    def __init__(self, game: Game, strict: bool) -> None:
        super().__init__(notation.request(game).replace("\nTarget:", " ->"), strict)
        self.game = game
        self.answer: str | None = None
        self.gave_up = False
        self.found: int | None = None
        """The node at which the model's own moves reached the target."""
        self._answer_follows = False
        self.restart()

    def restart(self) -> None:
        self.root = self.cursor = Branch(ROOT, self.game.numbers)
        self._by_state: dict[State, Branch] = {}
        self._guesses: set[str] = set()
        self._before_repeat: Branch | None = None

    def forget_reply(self) -> None:
        self.answer, self.found, self.gave_up, self._answer_follows = None, None, False, False

    def interrupted(self) -> None:
        self.cursor, self._before_repeat = self._before_repeat or self.cursor, None

    def retreat(self) -> Retreat:
        self.cursor, self._before_repeat = self.root, None
        return Retreat(heading=(notation.ANOTHER,) if self.root.children else ())

    def briefing(self) -> Program[str]:
        tried = "; ".join(
            str(move)
            for move, branch in self.root.children.items()
            if branch.depth_of_work != _DISMISSED or branch.children
        )
        return at_once(templates.fill("game24_tried", moves=tried) if tried else "")

    @property
    def leaf(self) -> int:
        return self.cursor.node if self.found is None else self.found

    def read(self, line: str) -> Ruling:
        parsed = lines.split(plain(untag(line)))._replace(indented=line.startswith(("  ", "\t")))
        body = parsed.body
        if parsed.step == 1:
            self.cursor = self.root
        if not body:
            return keep(line)
        if "\\boxed" in line or self._answer_follows:
            self._answer_follows = False
            if ruling := self._answer(line, body, announced="\\boxed" in line):
                return ruling
        if (written := lines.move_line(body)) and not self._is_whole(body, written):
            if self.found is not None and written.value is not None:
                return keep(line)  # The steps, retraced.
            return self._move(line, parsed, written)
        if (state := lines.state_line(body)) and len(state) > 1:
            return self._revisit(line, rules.descending(state))
        if label := lines.label(body):
            start, announced = label
            self._answer_follows = not body[start:].strip(" *_")
            return self._answer(line, body[start:], announced) or keep(line)
        if ruling := self._guess(line, body):
            return ruling
        if "found it!" in body.lower() and self.found is None:
            return self.refuse(line, self.cursor.node, self._unproven(), interrupt=False)
        return keep(line)

    def verdict(self) -> Verdict:
        answer = self.answer
        fault = expression.fault(self.game, answer) if answer else None
        if answer and not fault and not self.gave_up:
            return Verdict("solved", expression.respell(answer))
        if self.found is not None:
            if fault:
                return failed(
                    "misstated_answer", templates.fill("game24_misstated", fault=fault), answer
                )
            return failed("unfinished_find", templates.text("game24_unfinished_find"), answer)
        if self.gave_up:
            return failed("gave_up", templates.text("game24_gave_up"), answer)
        return (
            failed("wrong_answer", fault, answer) if fault else Verdict("failed", None, NO_ANSWER)
        )

    # Moves

    def _is_whole(self, body: str, written: MoveLine) -> bool:
        """`8/4 + 22 = 24` reads as one move, but may be a whole answer to three numbers."""
        return (
            written.value is not None
            and written.left is None
            and not expression.fault(self.game, body.partition("=")[0])
        )

    def _parent(self, parsed: Line, written: MoveLine) -> Branch:
        """The state that a move starts from: its list and its marker say how deep that is."""
        is_equation = written.value is not None
        size = len(written.left or ()) + 1
        nested = parsed.indented and 1 < size < len(self.root.state)
        if (
            parsed.numbered
            and not nested
            and (not is_equation or written.move.key in self.root.children)
        ):
            return self.root
        options = list(self.cursor.upward())
        if not is_equation and parsed.marker and len(options) > 1 and len(self.root.state) > 3:
            options.pop()  # A bullet is no first operation.
        if written.left and (
            sized := [b for b in options if len(b.state) == len(written.left) + 1]
        ):
            return sized[0]
        options = [b for b in options if len(b.state) > (1 if is_equation else 2)] or [self.root]
        return next((b for b in options if self._legal(b.state, written.move)), options[0])

    @staticmethod
    def _legal(state: State, move: Move) -> Move | None:
        """The move in exact numbers, if the state holds them."""
        if not rules.holds(state, move):
            a, b = (next((n for n in state if lines.means(w, n)), w) for w in (move.a, move.b))
            move = Move(a, move.op, b)
        return move if rules.holds(state, move) else None

    def _move(self, line: str, parsed: Line, written: MoveLine) -> Ruling:
        parent = self._parent(parsed, written)
        move = self._legal(parent.state, written.move)
        if move is None:
            return self._illegal(line, parent, written, _left_are(parent.state))
        if move.value is None:
            if written.left or written.value is not None:
                return self.refuse(line, parent.node, templates.text("game24_zero"))
            return keep(line)
        left, target = rules.after(parent.state, move), self.game.target
        if len(left) == 1:
            return self._last_move(line, parent, move, written)
        last = self._claim(left, written.tail) if len(left) == 2 else None
        if last and last.value == target and rules.holds(left, last):
            if (slip := self._slip(move, left, written._replace(tail=""))) and self.strict:
                return self.refuse(line, parent.node, templates.text("game24_redo"))
            return self._win(line, self._enter(parent, move, left, parsed, _EXPLORED, slip), last)
        if last or "found it" in written.tail.lower():
            return self.refuse(line, parent.node, self._unproven())

        # A skip is the model's judgement: only the numbers before it are checked.
        if is_skipped := lines.skips(written.tail):
            written = written._replace(tail="")
        slip = self._slip(move, left, written) if written.left or not is_skipped else None
        if slip and not is_skipped and len(left) == 2 and rules.winning_move(left, target):
            return self.refuse(line, parent.node, templates.text("game24_redo"))
        stated = written.left or written.value is not None
        work = _DISMISSED if is_skipped or not stated else _EXPLORED if written.tail else _LISTED
        if written.value is None and (ruling := self._repeat(line, parsed, parent, move, work)):
            return ruling
        followed = (
            rules.descending(written.left) if slip and written.left and not self.strict else left
        )
        branch = self._enter(parent, move, followed, parsed, work, slip)
        branch.sound &= followed == left
        branch.is_skipped = is_skipped
        if is_skipped and written.left and len(left) > 2:
            self.cursor = branch  # The model may search it after all, in the lines below.
        if not slip:
            return keep(line)
        fixed = notation.followed(parent.state, move)
        if written.value is not None:
            fixed = notation.equation(parent.state, move)
        elif is_skipped:
            fixed = notation.skipped(parent.state, move)
        elif len(left) == 2 and written.tail:
            fixed += f" {notation.results(left, target)}"
        return self.correct(line, parsed.marker + fixed, slip)

    def _illegal(self, line: str, parent: Branch, written: MoveLine, reason: str) -> Ruling:
        # "6 * 4 = 24" alone may be a true thought about where to aim, and no move.
        musing = (
            written.left is None
            and written.value is not None
            and written.value == written.move.value
        )
        ruling = self.refuse(line, parent.node, reason, interrupt=not musing)
        if not self.strict and written.left:
            state = rules.descending(written.left)
            self.cursor = Branch(self.tree.latest, state, parent, sound=False)
        return ruling

    def _claim(self, pair: State, tail: str) -> Move | None:
        """The move that the line says makes the target: spelt out, or by its place in the list."""
        target = self.game.target
        if spelt := lines.claimed_move(tail, target):
            return self._legal(pair, spelt) or spelt
        entries = [entry.split()[:1] for entry in tail.split(",")[:4]]
        return rules.moves(pair)[entries.index([str(target)])] if [str(target)] in entries else None

    def _slip(self, move: Move, left: State, written: MoveLine) -> str | None:
        """What is wrong with a legal move's bookkeeping."""
        value, target = move.value, self.game.target
        assert value is not None
        if written.value is not None and not lines.means(written.value, value):
            return _value_is(move)
        if written.left:
            stated = rules.descending(written.left)
            if len(stated) != len(left) or not all(map(lines.means, stated, left)):
                return _left_are(left)
        elif written.value is None:
            won = len(left) == 2 and value.denominator == 1 and rules.winning_move(left, target)
            passed_over = lines.describes(written.tail, value, target) and not won
            return None if passed_over else _value_is(move)
        if len(left) != 2 or not written.tail:
            return None
        entries = [entry.strip() for entry in written.tail.split(",")]
        if len(entries) == 1 and not entries[0][0].isdigit():  # "fractional", or just "no".
            if any(n.denominator != 1 for n in left) or not rules.winning_move(left, target):
                return None
        elif len(entries) == 4 and all(
            last.value != target and lines.describes(entry, last.value, target)
            for entry, last in zip(entries, rules.moves(left), strict=True)
        ):
            return None
        return templates.fill("game24_wrong_results", numbers=notation.listed(left))

    def _repeat(
        self, line: str, parsed: Line, parent: Branch, move: Move, work: int
    ) -> Ruling | None:
        earlier = parent.children.get(move.key)
        if not earlier or work > earlier.depth_of_work:
            return None
        is_leaf = len(earlier.state) == 2 or work == _DISMISSED
        if not is_leaf and not earlier.children and earlier is not self.cursor:
            return None  # Listed before, and only now explored.
        if not is_leaf and any(child.is_skipped for child in earlier.children.values()):
            return None  # Back for a move that it skipped below.
        # The heading of the branch in hand, said again after a break, needs no new query.
        restated = parsed.marker == earlier.marker and earlier in self.cursor.upward()
        self._before_repeat = None if is_leaf or restated else self._before_repeat or self.cursor
        self.cursor = earlier  # If this reply goes on, its next lines belong there.
        reason = templates.fill("game24_move_repeated", move=move)
        return self.refuse(line, parent.node, reason, interrupt=not (is_leaf or restated))

    def _enter(
        self, parent: Branch, move: Move, left: State, parsed: Line, work: int, slip: str | None
    ) -> Branch:
        label = f"{move} = {move.value}" + (f" ({notation.listed(left)})" if work else "")
        branch = parent.children.get(move.key)
        if branch is None:
            node = self.tree.add(parent.node, label, slip)
            branch = Branch(
                node, left, parent, (*parent.path, move), parent.sound, work, parsed.marker
            )
            parent.children[move.key] = self._by_state[left] = branch
        elif slip:
            self.tree.nodes[branch.node].slip = slip
        branch.depth_of_work = max(branch.depth_of_work, work)
        self.cursor = branch if work else parent
        return branch

    def _last_move(self, line: str, parent: Branch, move: Move, written: MoveLine) -> Ruling:
        target = self.game.target
        stated = written.left[0] if written.value is None and written.left else written.value
        if move.value == target:
            won = stated == target
            return (
                self._win(line, parent, move)
                if won
                else self.refuse(line, parent.node, templates.text("game24_redo"))
            )
        if stated == target:
            return self.refuse(
                line, parent.node, templates.fill("game24_value_is_not", move=move, target=target)
            )
        assert move.value is not None
        right = stated is None or lines.means(stated, move.value)
        slip = None if right else _value_is(move)
        self.tree.add(parent.node, f"{move} = {move.value}", slip)
        return self.correct(line, f"{move} = {move.value}", slip) if slip else keep(line)

    def _win(self, line: str, branch: Branch, last: Move) -> Ruling:
        node = self.tree.add(branch.node, f"{last} = {last.value}")
        if not branch.sound:
            return keep(line)
        self.found, path = node, (*branch.path, last)
        if self.strict:
            self.answer, self.gave_up = notation.expansions(path)[-1], False
        return finish(line, *notation.ending(path))

    def _revisit(self, line: str, state: State) -> Ruling:
        if branch := self._by_state.get(state) or (state == self.root.state and self.root):
            self.cursor = branch
            return keep(line)
        return self.refuse(line, ROOT, templates.text("game24_no_such_state"))

    def _unproven(self) -> str:
        return templates.fill("game24_unproven", target=self.game.target)

    # Whole expressions

    def _answer(self, line: str, text: str, announced: bool) -> Ruling | None:
        found = lines.expression_in(text)
        if found and (announced or found.size >= len(self.game.numbers)):
            return self._propose(line, found.text)
        if not found and lines.gives_up(text):
            self.gave_up = True
            if self.strict:
                self.refuse(line, ROOT, templates.text("game24_gives_up"))
                self.claim = plain(line)
                return Ruling("decline", reason=self.claim)
        return None

    def _propose(self, line: str, text: str) -> Ruling:
        """An expression that the model says makes the target."""
        self.answer, self.gave_up = clip(text, expression.MAX_LENGTH + 2), False
        if fault := expression.fault(self.game, self.answer):
            return self.refuse(line, ROOT, fault)
        spelt = f"{expression.respell(text)} = {self.game.target}"
        if self.found is None:
            self.found = self.tree.add(ROOT, spelt)
        return finish(*dict.fromkeys([line, f"answer: {spelt}"]))

    def _guess(self, line: str, body: str) -> Ruling | None:
        guess = lines.expression_in(body)
        if not guess or guess.size < len(self.game.numbers):
            return None
        if guess.stated is None:  # With no value, it is an answer only on a line of its own.
            offered = re.fullmatch(rf"(?:[A-Za-z ]+: )?{re.escape(guess.text)}\.?", body)
            return self._propose(line, guess.text) if offered else None
        if guess.stated == self.game.target:
            return self._propose(line, guess.text)
        try:
            value = expression.value_in(self.game, guess.text)
        except ValueError as error:
            return self.refuse(line, ROOT, str(error))
        if value == self.game.target:
            return self.refuse(line, ROOT, templates.text("game24_redo"))
        spelt = f"{expression.respell(guess.text)} = {value}"
        if spelt in self._guesses:
            return self.refuse(line, ROOT, templates.text("game24_guess_repeated"), interrupt=False)
        self._guesses.add(spelt)
        slip = (
            None
            if lines.means(guess.stated, value)
            else templates.fill("game24_makes", value=value)
        )
        self.tree.add(ROOT, spelt, slip)
        return self.correct(line, spelt, slip) if slip else keep(line)
