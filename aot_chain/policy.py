"""The numbers that tune searches and repairs. Limits on input are defined where they apply.

Each docstring says what its number controls, and the reasoning behind the value. That reasoning
often fixes only the rough size. `plans/tries.py` explains the terms of step-by-step mode.

A measured gain is from `python -m benchmarks ablation` on validation requests, which
`docs/results.md` describes. Work is the tokens read plus four times the tokens written. Searches
are chaotic, so a few percent may be chance.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Policy:
    # Budgets
    spare_queries: int = 192
    """The most calls that a plan's search may add to a default budget, for calls that were cheap
    or made progress. It is large because a long plan may need a call for each step."""
    max_failed_rewinds: int = 7
    """The fruitless rewinds that a model in this process gets, unless more queries are left.
    That is as many retries as a model on a server gets by default."""
    default_prompt_reads: int = 25
    """A plan's default budget of prompt tokens at a provider, in multiples of the first prompt.
    Each spare query pays for the prompt again, so this limit is far below `spare_queries`."""
    min_first_prompt_tokens: int = 4000
    """The least length that the first prompt counts as, in a budget of prompt reads. Otherwise a
    few tool results would use up the budget of a short prompt."""
    spare_reasoning_calls: int = 2
    """A reasoning model's default budget has thinking tokens for this many calls more than its
    method typically makes, so that a retry can think too."""
    reasoning_slowdown: int = 3
    """The factor by which we wait longer for a reasoning model, because thinking takes time."""
    max_fruitless_replies: int = 2
    """The replies in a row that bring nothing before we stop asking in that way: for a better
    plan, for a plan in free replies at a provider, or for a small model's rewrite of a list. With
    two, the second reply is sampled, and so may differ from the first."""

    # Output tokens of one call. Providers count the limit against a quota, so it is kept low.
    thought_tokens: int = 2048
    """The token limit of one thought. It fits some proposals, a plan, a passage or a vote."""
    reply_tokens: int = 4096
    """The token limit of an ordinary reply. It fits a search or a chain of thought."""
    long_reply_tokens: int = 16_000
    """The higher token limit of a reply, once one has filled `reply_tokens` or with no quota."""
    reasoning_tokens: int = 25_000
    """The tokens added to a reasoning model's limit. With fewer, thinking may leave no answer."""
    step_tokens: int = 128
    """The first token limit of one step. It is low to stop noise, and doubles if a step is cut."""
    short_reply_tokens: int = 512
    """The tokens of a few lines. It is the limit of a Tree of Thoughts rating, and what a repair
    may write beyond twice the length of what it replaces."""

    # Failed and cancelled calls
    max_consecutive_failures: int = 6
    """The server failures in a row that end a request. The pauses outlast a short outage."""
    max_backoff_seconds: float = 20
    """The longest pause that we choose after a rate limit. Rate limits are by the minute, so a
    longer pause would leave quota unused."""
    grace_seconds: float = 1.0
    """How long we wait, after the model's answer, for the usage at the end of a stream, or for the
    user's last checks when the time is up. It is short because the user is waiting."""
    usage_wait_tokens: int = 256
    """The tokens that a stream may write while we wait for its usage. Few, as they are paid for."""

    # Free replies, in which the model writes as many lines or steps as it likes
    retry_temperature: float = 1.0
    """The temperature after a reply that made no progress. A greedy model would repeat that reply,
    and 1 draws from the model's own distribution."""
    max_refusals_per_reply: int = 8
    """The most refusals of one reply that we deal with. A note lists no more, as they would bury
    the one that matters. A stream is cancelled after more dropped lines in a row, or more steps
    after a complete plan, because the model is then looping."""
    min_echo_lines: int = 3
    """The number of repeated lines that count as an echo of the prompt, and are removed. One or
    two lines may recur by chance."""
    max_tokens_without_step: int = 100
    """The tokens of prose with no new step after which a reply from the user's own server is
    cancelled. A small model does not return to the plan after more."""
    max_tokens_after_plan: int = 1024
    """The most tokens that are read after a complete plan, for a sign that it was not the answer.
    It leaves room for a correction, and bounds the cost of a reply that never ends."""
    silence_seconds: float = 2.0
    """The seconds with no token after which a reply that may be complete is taken to be over.
    A model that is still writing or thinking aloud does not pause for so long."""

    # Step-by-step mode, in which each call asks for one step of a plan
    max_parameters_to_begin_with_steps: int = 4 * 10**9
    """The largest model on the user's own server that skips the first free reply of a plan.
    Beginning with that reply cost 17% to 56% more work under Ollama, on each of five tasks. The
    limit includes models of about 3 billion parameters, and we have not measured larger ones."""
    min_queries_for_steps: int = 20
    """The fewest queries that step-by-step mode needs. With fewer, they run out before the plan."""
    max_free_tries_without_progress: int = 80
    """The tries with no new valid step after which calls to the user's own server count against
    the default queries. It is high because those calls are cheap, and finite so the search ends."""
    small_model_retry_temperature: float = 1.3
    """The temperature of a retry on the user's own server, when there is no fork to prefill.
    At 1, a small model repeats its favourite step. On a server with no prefill, the work was then
    higher on five of six requests: those for a rota, a tour or an alphabet, but not a migration."""
    tries_per_note_phase: int = 3
    """Phases of this many tries alternate without and with a note that says why a step was refused.
    Without notes, 28 requests were solved in place of 32, with the losses on the migration and the
    alphabet. But a note also misleads a small model, so the likeliest forks come first."""
    refused_fork_penalty: float = 1.0
    """The log probability that a fork loses if it has led to a refusal at another step. It is mild,
    because a value that was wrong there may be right here. Without it, the work under Ollama rose
    by 29% on the sums and 17% on the migration, and one more request was unsolved. But it fell by
    24% on the tour and 15% on the alphabet."""
    blamed_fork_penalty: float = 3.0
    """The log probability that a fork loses if it keeps the values that a refusal seems to be
    about. It made no difference on the benchmark. It is a guard for a free field that follows the
    wrong one and has many likely values, because that field's forks can use up the whole budget.
    Without it, the tests' models of random weights fail on such a task."""
    confident_fields_probability: float = 0.8
    """Under a note, a step's leading fields are prefilled if they were likelier than this, because
    the note would disturb them. Writing them afresh costs `blamed_fork_penalty`. Without this, the
    work on the alphabet rose by 16% under `gguf:` and 13% under Ollama. Other tasks did not change.
    """
    backtrack_cost_per_step: float = 7.0
    """The penalty for each valid step that backtracking gives up, in tries at a whole step. It is
    several tries, because a valid step is more likely to be right than to be a dead end."""
    branch_cost_share: float = 0.25
    """The share of a branch's fruitless tries that is charged to each plan in that branch, so that
    many ways into one dead end do not each get a full turn of tries. Without it, the work rose by
    29% on the sums and 15% on the migration, and two fewer requests were solved."""
    backtrack_cost_growth: float = 0.5
    """What `backtrack_cost_per_step` grows by for each step given up. This bounds the effect of
    `branch_cost_share`, which would otherwise let one hard step restart a long plan. It made no
    difference on the benchmark's plans, which have at most 15 steps."""
    backtrack_margin: float = 2.0
    """By how many whole steps another place in the plan must score better before the search moves
    there. A move loses the server's prompt cache, so a near tie is not worth one. Without it, the
    work rose by 34% on the sums, and by 4% to 6% on the alphabet, the rota and the migration."""
    call_overhead_tokens: int = 3
    """What a call costs beyond the tokens that it writes, so that very short tries are not counted
    as free. Without it, the work rose by 22% on the sums, and two fewer requests were solved."""

    # Repairs of a checked output
    max_values_per_repair: int = 50
    """The most refused values in one repair request. Providers limit the size of a schema."""
    short_value_tokens: int = 20
    """The longest refused text, in tokens, that a small model gets five tries to repair. A longer
    text gets two, because more tries are slow and mostly copy a query."""
    max_resampling_lengths: int = 4
    """The tokens that resampling may write, in lengths of the refused value. That is enough for
    the few likeliest alternatives."""
    min_resampling_logprob: float = -3.5
    """The log probability below which resampling skips an alternative. Less likely values that
    pass the checks are junk."""


POLICY = Policy()
