"""The driver that searches for a plan in free replies, each with as many steps as the model likes.

`LineSearch` does most of this: it checks each line, and resumes with a note after a refusal. What a
plan adds is knowing when to stop reading. A complete plan is the answer only if the reply ends on
it, because the next line may take it back. But some replies never end. So after a complete plan we
read on, until the stream falls silent or too much more has come.
"""

from collections.abc import Iterator

from aot_chain.effects import Program
from aot_chain.plans.checker import PlanChecker
from aot_chain.plans.reply_checker import EarlyEnd
from aot_chain.policy import POLICY
from aot_chain.search.call import Call, Read, WasThinking
from aot_chain.search.lines import LineSearch
from aot_chain.search.loop import Ruling
from aot_chain.text import estimate_tokens


class FreeReplySearch(LineSearch):
    """A search for a plan of numbered steps, in which the model decides how much to write."""

    checker: PlanChecker
    _early_end: EarlyEnd | None = None
    """Why `_lines_to_check` stopped before the end of the current reply, if it did."""

    def _lines_to_check(self, call: Call) -> Iterator[str | Read | WasThinking]:
        """Yield what `Call.lines` does, but stop early once the plan is complete.

        We stop if the stream then falls silent, or if too many more steps or tokens follow.
        """
        checker = self.checker
        tokens_after_plan = 0
        for line in call.lines():
            if isinstance(line, Read) and checker.surplus_steps is not None:
                pieces_before = call.pieces
                yield Read(call, POLICY.silence_seconds)
                is_silent = call.ending is None and call.pieces == pieces_before
                if is_silent and not checker.reply_has_bare_steps:
                    self._early_end = "silent"
                    return
                continue
            yield line
            surplus_steps = checker.surplus_steps
            if surplus_steps is not None and isinstance(line, str):
                tokens_after_plan += estimate_tokens(line) + 1
                runs_on = (
                    surplus_steps > POLICY.max_refusals_per_reply
                    or tokens_after_plan > POLICY.max_tokens_after_plan
                )
                if runs_on and not checker.reads_on and call.ending != "stop":
                    self._early_end = "runs on"
                    return

    def _rule_on_cut_reply(self, call: Call) -> Program[Ruling | None]:
        why = self._why_ended_early(call)
        self._early_end = None
        if why is None:
            return None
        ruling = yield from self.checker.end_early(why)
        yield from self.take(ruling)
        return None if ruling.action == "keep" else ruling

    def _why_ended_early(self, call: Call) -> EarlyEnd | None:
        """Return why an unfinished reply may still hold the answer, or None if it was just cut."""
        if self._early_end:
            return self._early_end
        if call.was_left:
            return "stored"
        # A reply that was cut off after a complete plan is like one that fell silent there, unless
        # it had begun a line that could still change the plan.
        checker = self.checker
        if checker.reply_is_only_a_plan and (checker.surplus_steps or not call.last_line.strip()):
            return "silent"
        return None
