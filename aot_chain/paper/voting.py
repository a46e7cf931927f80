"""Tree of Thoughts for tasks that have no steps to check."""

from collections import Counter
from dataclasses import dataclass, replace

from aot_chain import templates
from aot_chain.effects import Program
from aot_chain.search.prompt import Prompt
from aot_chain.search.thoughts import Found, Thoughts, ThoughtSearch, choice_in
from aot_chain.tree import ROOT

_VOTES = 5


@dataclass
class PlanAndVote(Thoughts):
    """A search that samples plans and votes for one, then samples answers and votes again."""

    planning: str
    """The name of the template that asks for a plan."""
    answering: Prompt
    """The prompt that asks for an answer. The chosen plan is added to its request."""
    layout: str = "{plan}\n\n{answer}"
    """The format string that joins the chosen plan and the chosen answer into one reply."""

    def _sampling_prompt(self, plan: str | None) -> Prompt:
        """Return the prompt for an answer that follows `plan`, or for a plan if `plan` is None."""
        request = self.answering.request
        if plan is None:
            return Prompt(templates.text(self.planning), request)
        planned = templates.fill("vote_follow_plan", request=request, plan=plan)
        return replace(self.answering, request=planned)

    def search(self, run: ThoughtSearch) -> Program[Found]:
        """Choose a plan and then an answer, each by sampling several and having the model vote.

        Returns both as one reply, whose text is empty if the model gave no plan or no answer.
        """
        node = ROOT
        chosen: list[str] = []  # The winning plan, and then the winning answer.
        for _ in range(2):
            prompt = self._sampling_prompt(chosen[0] if chosen else None)
            samples = yield from run.ask([prompt] * run.breadth)
            options = [text for text in samples if text.strip()]
            if not options:
                return Found("", node)

            choices = "\n\n".join(f"Choice {n}:\n{text}" for n, text in enumerate(options, 1))
            ballot = Prompt(templates.text("vote"), f"{self.answering.request}\n\n{choices}")
            replies = yield from run.ask([ballot] * _VOTES)
            votes = Counter(map(choice_in, replies))
            winner = max(range(len(options)), key=lambda n: votes[n + 1])

            nodes = [run.tree.add(node, " ".join(text.split())[:120]) for text in options]
            node = nodes[winner]
            chosen.append(options[winner])
        reply = self.layout.format(plan=chosen[0].strip(), answer=chosen[1].strip())
        return Found(reply, node, "vote")
