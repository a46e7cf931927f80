"""Every number that tunes a search, with its reason. Limits on input stand where they apply."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Policy:
    # Budgets
    spare_queries: int = 192
    """Calls that a default budget forgives, because a long plan needs one for each step."""
    rewinds: int = 7
    """Those that get nowhere, in a search that is one generation: as many as a server's retries."""
    prompt_reads: int = 25
    """Those calls are paid for at a provider, so there they end at this many first prompts."""
    least_prompt_tokens: int = 4000
    """A short prompt counts as this long, or a few look-ups would use its reads up."""
    spare_reasoning_calls: int = 2
    """A model that reasons gets room for this many calls more than its method typically makes."""
    reasoning_slowdown: int = 3
    """It also gets this many times the seconds."""

    # Output tokens of one call. Providers count the limit against a quota, so it is kept low.
    verdict_tokens: int = 512
    """A few lines that end in a word or a number."""
    thought_tokens: int = 2048
    """A list of proposals, a plan, a passage, or a choice among them."""
    reply_tokens: int = 4096
    """A search or a chain of thought."""
    long_reply_tokens: int = 16_000
    """The same, once a reply has filled its limit, or where there is no quota."""
    reasoning_tokens: int = 25_000
    """On top, for a model that reasons: less, and it may think until no answer fits."""
    step_tokens: int = 128
    """One step. It doubles when one is cut off, so a low start only stops noise."""
    repair_tokens: int = 512
    """What a repair may take beyond twice the length of what it replaces."""
    short_prompt: int = 1500
    """Tokens that fit Ollama's smallest context, with a reply."""

    # Broken calls
    most_failures: int = 6
    """In a row. With the pauses between them, that outlasts a short outage."""
    longest_pause: float = 20
    """Seconds. Rate limits are by the minute, so a longer pause would leave quota unused."""
    usage_seconds: float = 1.0
    usage_tokens: int = 256
    """Usage comes at the end of a stream, so one that we are done with may run on this long."""

    # Free replies
    sampling: float = 1.0
    """After a reply that got nowhere: a greedy model would write it again."""
    most_drops: int = 8
    """Dropped lines in a row, after which the model is looping and must be told."""
    most_notes: int = 8
    """Reasons of one kind in a note. More bury the one that matters."""
    echo_lines: int = 3
    """A line or two may recur by chance. This many are an echo of the prompt."""
    idle_tokens: int = 100
    """Prose with no step, on the user's own server. A small model never comes back from more."""
    afterword_tokens: int = 1024
    """What is read past a complete plan, for a sign that it was not the answer."""
    silence: float = 2.0
    """Seconds with no token after a complete plan. A model that thinks on does not pause."""
    idle_rounds: int = 2
    """Requests for a better plan that bring none. The second is sampled."""

    # One step a call
    formless_replies: int = 2
    """At a provider, where each step costs a whole prompt, a note gets its chance first."""
    least_queries_for_steps: int = 20
    """With fewer, the budget would end before the plan."""
    idle_tries: int = 80
    """Tries with no new step that passes, after which they count against the default queries."""
    local_sampling: float = 1.3
    """With no alternative left to prefill, a small model at 1 repeats its favourite."""
    plain_tries: int = 3
    tries_a_view: int = 5
    """Then runs of tries with a note and without: it misleads a small model as often as not."""
    fork_penalty: float = 1.0
    most_fork_penalties: int = 2
    """In log probability, each time a start was refused at another step. It is never banned."""
    blame_penalty: float = 3.0
    """The same, for a start that keeps the values that seem to be at fault."""
    likely_ending: float = 0.5
    surest_ending: float = 0.99
    """A start that the model has ended as surely as the first is ruled out if that ending fails."""
    spare_fork_tokens: int = 16
    """A step from another start may take twice the tokens of the longest, and these."""
    sure: float = 0.8
    unsure_start: float = -3.0
    """Under a note, fields as likely as `sure` are kept, or the model would change them all."""
    step_worth: float = 7.0
    """We go back once the tries here have cost this many whole steps more than those there."""
    branch_share: float = 0.25
    """The part of a branch's fruitless tries that each plan in it pays for."""
    step_interest: float = 0.5
    """Each further step back costs this much more, or one hard step would restart a long plan."""
    reluctance: float = 2.0
    """A move costs the server its cache, so the other step must be better by this much more."""
    branches: int = 3
    """Further starts that a model in this process writes in the same batch."""
    call_tokens: int = 3
    """What a call costs beside its output, when the server has the rest of the prompt cached."""

    # Documents
    batch_size: int = 50
    """Refused values in one repair. Providers limit the size of a schema."""
    restarts: int = 1
    """Times that a reply which reached its limit is asked for again from the start."""
    least_cached_tokens: int = 1024
    """Providers do not cache a shorter prompt."""
    output_price: int = 6
    """An output token costs about this many times what the cache saves on a prompt token."""
    short_value_tokens: int = 20
    """A longer text gets two tries alone and not five. More tries mostly copy a query, slowly."""
    small_model_rewrites: int = 2
    """Failed rewrites of a list or an object, after which a small model only makes things up."""
    resampled_lengths: int = 4
    """How much resampling a value may write, in lengths of that value."""
    least_likely: float = -3.5
    """The log probability below which an alternative is not tried. Those that pass are junk."""
    closing_seconds: float = 1.0
    """Time for the checks that follow `on_failure="drop"`, if the budget's seconds are spent."""
    vote_temperature: float = 0.7
    """For the samples of a vote after the first. It gives varied answers that still pass."""
    padding: int = 256
    """White space after a document. A grammar lets a model write it without end."""


POLICY = Policy()
