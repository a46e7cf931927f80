"""Checking a search of the Game of 24, line by line.

A model that searches in text miscalculates, uses numbers that it does not have, and repeats itself.
The checker catches these errors without ever finding the solution for the model.

It rebuilds the search as a tree of `Branch` objects, with a cursor at the branch that the model is
working on. For each line it works out which branch the move starts from, and then rules on the
line. For the game 13, 10, 9, 4:

    1. 10 - 4: (13, 9, 6)                       kept
    - 13 + 9: (21, 6) 27, 15, 126, fractional   corrected: the numbers left are 22 and 6
    - 13 * 5: (65, 6)                           refused: there is no 5
    - 13 - 9: (6, 4) 10, 2, 25, fractional      refused: a correction would reveal the solution
    - 13 - 9: (6, 4) 10, 2, 24 = 6 * 4          the search is finished

A "slip" is a bookkeeping error in a legal move, as in the second line. A strict checker corrects a
slip, unless that would give away the winning move. A lenient checker reads text that is already
written, so it marks the slip in the tree and follows the model's wrong numbers.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from aot_chain import templates
from aot_chain.effects import Program, at_once
from aot_chain.paper.answers import untag
from aot_chain.paper.game24 import expression, lines, notation, rules
from aot_chain.paper.game24.lines import Line, MoveLine
from aot_chain.paper.game24.rules import Game, Move, Number, State
from aot_chain.search.checker import NO_ANSWER, Checker, Retreat, Verdict, failed
from aot_chain.search.loop import Ruling, finish, keep
from aot_chain.text import clip, plain
from aot_chain.tree import ROOT

# How much work the model has done on a move, from least to most.
_DISMISSED = 0
"""The line skipped the move, or dismissed it with a word such as "fractional"."""
_LISTED = 1
"""The move's result, or the numbers that it leaves, were written down."""
_EXPLORED = 2
"""The line also went on to work out what the remaining numbers make."""


def _numbers_left_reason(state: State) -> str:
    return templates.fill("game24_numbers_left", numbers=notation.listed(state))


def _true_value_reason(move: Move) -> str:
    return templates.fill("game24_value_is", move=move, value=move.value)


@dataclass(eq=False)
class Branch:
    """A state that the model's search has reached, and the moves that were tried from it."""

    node: int
    """The id of this branch's node in the result's tree."""
    state: State
    parent: "Branch | None" = None
    path: tuple[Move, ...] = ()
    sound: bool = True
    """False if a non-strict checker followed wrong numbers to get here. No win then counts."""
    depth_of_work: int = _DISMISSED
    """The most work done on this branch's move: `_DISMISSED`, `_LISTED` or `_EXPLORED`."""
    marker: str = ""
    """The bullet or number of the line that first made this branch's move."""
    is_skipped: bool = False
    children: dict[Move, "Branch"] = field(default_factory=dict)
    """The branches below this branch, by `Move.key`."""

    def upward(self) -> Iterator["Branch"]:
        """Yield this branch, and then each of its ancestors up to the root."""
        at: Branch | None = self
        while at:
            yield at
            at = at.parent


class Game24Checker(Checker):
    """Checks the moves and the answer of one Game of 24 search."""

    def __init__(self, game: Game, strict: bool) -> None:
        super().__init__(notation.request(game).replace("\nTarget:", " ->"), strict)
        self.game = game
        self.answer: str | None = None
        self.gave_up = False
        self.found: int | None = None
        """The tree node at which the model reached the target, or None if it has not."""
        self._answer_follows = False
        """Whether the previous line was a label such as "Answer:" with nothing after it."""
        self.restart()

    def restart(self) -> None:
        self.root = Branch(ROOT, self.game.numbers)
        self.cursor = self.root
        """The branch that the model is working on."""
        self._by_state: dict[State, Branch] = {}
        self._guesses: set[str] = set()
        self._cursor_before_repeat: Branch | None = None
        """Where the cursor was before a repeated move. It is restored when the reply ends."""

    def forget_reply(self) -> None:
        self.answer = None
        self.found = None
        self.gave_up = False
        self._answer_follows = False

    def interrupted(self) -> None:
        if self._cursor_before_repeat:
            self.cursor = self._cursor_before_repeat
        self._cursor_before_repeat = None

    def retreat(self) -> Retreat:
        """Abandon the current branch, so that the model tries another first move."""
        self.cursor = self.root
        self._cursor_before_repeat = None
        return Retreat(heading=(notation.ANOTHER,) if self.root.children else ())

    def briefing(self) -> Program[str]:
        """Return text that tells the model which first moves it has tried, or "" if none."""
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
            if ruling := self._check_answer(line, body, announced="\\boxed" in line):
                return ruling
        written = lines.move_line(body)
        if written and not self._is_complete_solution(body, written):
            if self.found is not None and written.value is not None:
                return keep(line)  # After a win, the model restates its steps as equations.
            return self._check_move(line, parsed, written)
        state = lines.state_line(body)
        if state and len(state) > 1:
            return self._revisit(line, rules.descending(state))
        if label := lines.label(body):
            start, announced = label
            self._answer_follows = not body[start:].strip(" *_")
            ruling = self._check_answer(line, body[start:], announced)
            return ruling if ruling else keep(line)
        if ruling := self._check_guess(line, body):
            return ruling
        if "found it!" in body.lower() and self.found is None:
            return self.refuse(line, self.cursor.node, self._unproven_reason(), interrupt=False)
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
        if fault:
            return failed("wrong_answer", fault, answer)
        return Verdict("failed", None, NO_ANSWER)

    # Moves

    def _is_complete_solution(self, body: str, written: MoveLine) -> bool:
        """Return whether a line that parses as a single move is really a complete solution.

        For example, `8/4 + 22 = 24` parses as a fraction plus 22, but it solves the game 22, 8, 4.
        """
        return (
            written.value is not None
            and written.left is None
            and not expression.fault(self.game, body.partition("=")[0])
        )

    def _find_parent(self, parsed: Line, written: MoveLine) -> Branch:
        """Return the branch (a state that the search has reached) that a written move starts from.

        A numbered line normally starts from the root. Any other line starts from the current branch
        or one of its ancestors, chosen by how many numbers the line says are left or, failing that,
        by where the move is legal.
        """
        is_equation = written.value is not None
        parent_size = len(written.left or ()) + 1
        is_nested = parsed.indented and 1 < parent_size < len(self.root.state)
        # Numbered equations are usually the successive steps of one path, and not first moves.
        may_be_first_move = not is_equation or written.move.key in self.root.children
        if parsed.numbered and not is_nested and may_be_first_move:
            return self.root

        options = list(self.cursor.upward())
        if not is_equation and parsed.marker and len(options) > 1 and len(self.root.state) > 3:
            options.pop()  # A bulleted line is not a first move, so rule out the root.
        if written.left:
            for branch in options:
                if len(branch.state) == parent_size:
                    return branch

        min_size = 2 if is_equation else 3
        options = [branch for branch in options if len(branch.state) >= min_size]
        if not options:
            return self.root
        for branch in options:
            if self._legal_move(branch.state, written.move):
                return branch
        return options[0]

    @staticmethod
    def _legal_move(state: State, move: Move) -> Move | None:
        """Return the move with exact operands, or None if the state does not contain them.

        A rounded operand, such as 2.67, is replaced by the number in the state that it means.
        """

        def exact(operand: Number) -> Number:
            return next((number for number in state if lines.means(operand, number)), operand)

        if not rules.holds(state, move):
            move = Move(exact(move.a), move.op, exact(move.b))
        return move if rules.holds(state, move) else None

    def _check_move(self, line: str, parsed: Line, written: MoveLine) -> Ruling:
        """Keep, correct or refuse a line that makes a move, and record the move in the tree.

        `parsed` is the line split into its marker and body, and `written` is the move that it
        states. A line that reaches the target finishes the search.
        """
        parent = self._find_parent(parsed, written)
        move = self._legal_move(parent.state, written.move)
        if move is None:
            reason = _numbers_left_reason(parent.state)
            return self._refuse_illegal_move(line, parent, written, reason)
        if move.value is None:
            if written.left or written.value is not None:
                return self.refuse(line, parent.node, templates.text("game24_zero"))
            return keep(line)
        left = rules.after(parent.state, move)
        if len(left) == 1:
            return self._check_last_move(line, parent, move, written)

        # With two numbers left, the line's tail may claim that they make the target.
        last = self._claimed_last_move(left, written.tail) if len(left) == 2 else None
        if last and last.value == self.game.target and rules.holds(left, last):
            slip = self._find_slip(move, left, written._replace(tail=""))
            if slip and self.strict:
                return self.refuse(line, parent.node, templates.text("game24_redo"))
            branch = self._enter(parent, move, left, parsed, _EXPLORED, slip)
            return self._win(line, branch, last)
        if last or "found it" in written.tail.lower():
            return self.refuse(line, parent.node, self._unproven_reason())
        return self._check_bookkeeping(line, parsed, written, parent, move)

    def _check_bookkeeping(
        self, line: str, parsed: Line, written: MoveLine, parent: Branch, move: Move
    ) -> Ruling:
        """Check the arithmetic of a legal move that claims no win, and record the move in the tree.

        A correct line is kept, and a wrong result or list of numbers is corrected. The line is
        refused if it repeats a move, or if correcting it would reveal the winning move.
        """
        left = rules.after(parent.state, move)
        target = self.game.target

        # Skipping is the model's own judgement, so only the numbers before "skip" are checked.
        is_skipped = lines.skips(written.tail)
        if is_skipped:
            written = written._replace(tail="")
        slip = None
        if written.left or not is_skipped:
            slip = self._find_slip(move, left, written)
        if slip and not is_skipped and len(left) == 2 and rules.winning_move(left, target):
            # A correction would reveal the winning move, so the model must redo the line.
            return self.refuse(line, parent.node, templates.text("game24_redo"))

        states_result = bool(written.left) or written.value is not None
        if is_skipped or not states_result:
            work = _DISMISSED
        elif written.tail:
            work = _EXPLORED
        else:
            work = _LISTED
        if written.value is None:
            refusal = self._refuse_repeat(line, parsed, parent, move, work)
            if refusal:
                return refusal

        followed = left
        if slip and written.left and not self.strict:
            followed = rules.descending(written.left)  # The later lines build on the wrong numbers.
        branch = self._enter(parent, move, followed, parsed, work, slip)
        if followed != left:
            branch.sound = False
        branch.is_skipped = is_skipped
        if is_skipped and written.left and len(left) > 2:
            self.cursor = branch  # The model may still search the move in the lines below.
        if not slip:
            return keep(line)

        if written.value is not None:
            fixed = notation.equation(parent.state, move)
        elif is_skipped:
            fixed = notation.skipped(parent.state, move)
        else:
            fixed = notation.followed(parent.state, move)
            if len(left) == 2 and written.tail:
                fixed += f" {notation.results(left, target)}"
        return self.correct(line, parsed.marker + fixed, slip)

    def _refuse_illegal_move(
        self, line: str, parent: Branch, written: MoveLine, reason: str
    ) -> Ruling:
        """Refuse a move that uses numbers which are not left."""
        # A true equation on its own, such as "6 * 4 = 24", may be a remark about what to aim for.
        # It is dropped without interrupting the reply.
        is_remark = (
            written.left is None
            and written.value is not None
            and written.value == written.move.value
        )
        ruling = self.refuse(line, parent.node, reason, interrupt=not is_remark)
        if not self.strict and written.left:
            state = rules.descending(written.left)
            self.cursor = Branch(self.tree.latest, state, parent, sound=False)
        return ruling

    def _claimed_last_move(self, pair: State, tail: str) -> Move | None:
        """Return the last move that a line's tail says makes the target from `pair`, or None.

        `tail` is the text after the list of the two numbers left. It may write the move out (`24 =
        6 * 4`). Or it may only list the target among the sum, difference, product and quotient,
        where the position implies the move.
        """
        target = self.game.target
        if explicit := lines.claimed_move(tail, target):
            return self._legal_move(pair, explicit) or explicit
        for position, entry in enumerate(tail.split(",")[:4]):
            if entry.split()[:1] == [str(target)]:
                return rules.moves(pair)[position]
        return None

    def _find_slip(self, move: Move, left: State, written: MoveLine) -> str | None:
        """Return what a line gets wrong about a legal move, or None if the line is right.

        This checks the move's result, the numbers left, and the results of the last two numbers.
        """
        value = move.value
        target = self.game.target
        assert value is not None
        if written.value is not None and not lines.means(written.value, value):
            return _true_value_reason(move)
        if written.left:
            stated = rules.descending(written.left)
            if len(stated) != len(left) or not all(map(lines.means, stated, left)):
                return _numbers_left_reason(left)
        elif written.value is None:
            # The line only dismisses the move, with a word such as "fractional" or "big".
            wins = len(left) == 2 and value.denominator == 1 and rules.winning_move(left, target)
            if lines.describes(written.tail, value, target) and not wins:
                return None
            return _true_value_reason(move)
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

    def _refuse_repeat(
        self, line: str, parsed: Line, parent: Branch, move: Move, work: int
    ) -> Ruling | None:
        """Refuse a move that was already tried from `parent`. Return None if the move is allowed.

        `work` says how far this line takes the move: `_DISMISSED`, `_LISTED` or `_EXPLORED`. A move
        may be made again if it is taken further than before, or if the model returns to search
        below it.
        """
        earlier = parent.children.get(move.key)
        if not earlier or work > earlier.depth_of_work:
            return None
        is_leaf = len(earlier.state) == 2 or work == _DISMISSED
        if not is_leaf and not earlier.children and earlier is not self.cursor:
            return None  # The move was only listed before, and is now being explored.
        if not is_leaf and any(child.is_skipped for child in earlier.children.values()):
            return None  # The model has returned for a move that it skipped below this move.
        # After an interruption, a model may restate the first line of the branch that it is in.
        # That line is dropped, which does not cost a new query.
        restated = parsed.marker == earlier.marker and earlier in self.cursor.upward()
        interrupts = not (is_leaf or restated)
        if not interrupts:
            self._cursor_before_repeat = None
        elif self._cursor_before_repeat is None:
            self._cursor_before_repeat = self.cursor
        self.cursor = earlier  # If this reply continues, its next lines belong to that branch.
        reason = templates.fill("game24_move_repeated", move=move)
        return self.refuse(line, parent.node, reason, interrupt=interrupts)

    def _enter(
        self, parent: Branch, move: Move, left: State, parsed: Line, work: int, slip: str | None
    ) -> Branch:
        """Record a move from `parent` in the search tree, and return its new or existing branch.

        `left` holds the numbers after the move, `work` says how far the line took the move, and
        `slip` describes any arithmetic error in the line. The branch becomes the current one,
        unless `work` is `_DISMISSED`, in which case `parent` does.
        """
        label = f"{move} = {move.value}"
        if work != _DISMISSED:
            label += f" ({notation.listed(left)})"
        branch = parent.children.get(move.key)
        if branch is None:
            node = self.tree.add(parent.node, label, slip)
            branch = Branch(
                node, left, parent, (*parent.path, move), parent.sound, work, parsed.marker
            )
            parent.children[move.key] = branch
            self._by_state[left] = branch
        elif slip:
            self.tree.nodes[branch.node].slip = slip
        branch.depth_of_work = max(branch.depth_of_work, work)
        self.cursor = parent if work == _DISMISSED else branch
        return branch

    def _check_last_move(self, line: str, parent: Branch, move: Move, written: MoveLine) -> Ruling:
        """Check a line that combines the last two numbers, and finish if it makes the target.

        A wrong result is corrected. The line is refused instead if only one of the stated result
        and the true result is the target.
        """
        target = self.game.target
        stated = written.value
        if stated is None and written.left:
            stated = written.left[0]
        if move.value == target:
            if stated == target:
                return self._win(line, parent, move)
            return self.refuse(line, parent.node, templates.text("game24_redo"))
        if stated == target:
            reason = templates.fill("game24_value_is_not", move=move, target=target)
            return self.refuse(line, parent.node, reason)

        assert move.value is not None
        is_right = stated is None or lines.means(stated, move.value)
        slip = None if is_right else _true_value_reason(move)
        equation = f"{move} = {move.value}"
        self.tree.add(parent.node, equation, slip)
        return self.correct(line, equation, slip) if slip else keep(line)

    def _win(self, line: str, branch: Branch, last: Move) -> Ruling:
        """Record the `last` move, which makes the target from `branch`, and finish the search.

        If the branch was reached through wrong numbers, the line is kept but does not count as a
        win.
        """
        node = self.tree.add(branch.node, f"{last} = {last.value}")
        if not branch.sound:
            return keep(line)
        self.found = node
        path = (*branch.path, last)
        if self.strict:
            self.answer = notation.expansions(path)[-1]
            self.gave_up = False
        return finish(line, *notation.ending(path))

    def _revisit(self, line: str, state: State) -> Ruling:
        """Return the search to the branch with these numbers, or refuse the line if it has none."""
        branch = self._by_state.get(state)
        if branch is None and state == self.root.state:
            branch = self.root
        if branch:
            self.cursor = branch
            return keep(line)
        return self.refuse(line, ROOT, templates.text("game24_no_such_state"))

    def _unproven_reason(self) -> str:
        return templates.fill("game24_unproven", target=self.game.target)

    # Whole expressions

    def _check_answer(self, line: str, text: str, announced: bool) -> Ruling | None:
        """Check `text`, which follows words such as "Answer:", as the model's final answer.

        `announced` is true after a label, where any expression counts as the answer. After mere
        prose, the expression must have at least as many numbers as the game. Returns None if no
        expression counts, unless the checker is strict and the text gives up, which declines the
        problem.
        """
        found = lines.expression_in(text)
        if found and (announced or found.size >= len(self.game.numbers)):
            return self._check_solution(line, found.text)
        if not found and lines.gives_up(text):
            self.gave_up = True
            if self.strict:
                self.refuse(line, ROOT, templates.text("game24_gives_up"))
                self.claim = plain(line)
                return Ruling("decline", reason=self.claim)
        return None

    def _check_solution(self, line: str, text: str) -> Ruling:
        """Finish the search if the expression `text` solves the game, or else refuse its line."""
        self.answer = clip(text, expression.MAX_LENGTH + 2)
        self.gave_up = False
        if fault := expression.fault(self.game, self.answer):
            return self.refuse(line, ROOT, fault)
        equation = f"{expression.respell(text)} = {self.game.target}"
        if self.found is None:
            self.found = self.tree.add(ROOT, equation)
        return finish(*dict.fromkeys([line, f"answer: {equation}"]))

    def _check_guess(self, line: str, body: str) -> Ruling | None:
        """Check a line that tries an expression of all the numbers, without an "Answer:" label.

        `body` is the line without its bullet or number. Returns None if the line is not such an
        attempt.
        """
        guess = lines.expression_in(body)
        if not guess or guess.size < len(self.game.numbers):
            return None
        if guess.stated is None:
            # An expression without a value counts as an answer only on a line of its own.
            offered = re.fullmatch(rf"(?:[A-Za-z ]+: )?{re.escape(guess.text)}\.?", body)
            return self._check_solution(line, guess.text) if offered else None
        if guess.stated == self.game.target:
            return self._check_solution(line, guess.text)
        try:
            value = expression.value_in(self.game, guess.text)
        except ValueError as error:
            return self.refuse(line, ROOT, str(error))
        if value == self.game.target:
            return self.refuse(line, ROOT, templates.text("game24_redo"))
        equation = f"{expression.respell(guess.text)} = {value}"
        if equation in self._guesses:
            return self.refuse(line, ROOT, templates.text("game24_guess_repeated"), interrupt=False)
        self._guesses.add(equation)
        slip = None
        if not lines.means(guess.stated, value):
            slip = templates.fill("game24_makes", value=value)
        self.tree.add(ROOT, equation, slip)
        return self.correct(line, equation, slip) if slip else keep(line)
