"""Tree of Thoughts for tasks with no steps to check: plan, vote, answer, vote."""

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
    planning: str
    """The name of the template that asks for a plan."""
    answering: Prompt
    layout: str = "{plan}\n\n{answer}"

    def _sample(self, plan: str | None) -> Prompt:
        request = self.answering.request
        if plan is None:
            return Prompt(templates.text(self.planning), request)
        planned = templates.fill("vote_follow_plan", request=request, plan=plan)
        return replace(self.answering, request=planned)

    def search(self, run: ThoughtSearch) -> Program[Found]:
        node, chosen = ROOT, list[str]()
        for _ in range(2):
            prompt = self._sample(chosen[0] if chosen else None)
            options = [
                text for text in (yield from run.ask([prompt] * run.breadth)) if text.strip()
            ]
            if not options:
                return Found("", node)
            choices = "\n\n".join(f"Choice {n}:\n{text}" for n, text in enumerate(options, 1))
            ballot = Prompt(templates.text("vote"), f"{self.answering.request}\n\n{choices}")
            ballots = Counter(map(choice_in, (yield from run.ask([ballot] * _VOTES))))
            winner = max(range(len(options)), key=lambda n: ballots[n + 1])
            node = [run.tree.add(node, " ".join(text.split())[:120]) for text in options][winner]
            chosen.append(options[winner])
        return Found(
            self.layout.format(plan=chosen[0].strip(), answer=chosen[1].strip()), node, "vote"
        )
