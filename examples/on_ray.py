"""Solving many problems on many machines with Ray Data. Each worker needs the model's API key."""

import ray

from aot_chain import AoTOutputParser, AoTRunnable


class Solver:
    """A Ray actor that runs a chain on each batch of problems."""

    def __init__(self, chain):
        self.chain = chain

    def __call__(self, batch):
        results = self.chain.batch([str(p) for p in batch["problem"]], {"max_concurrency": 16})
        return {
            "problem": batch["problem"],
            "status": [result.status for result in results],
            "result": [result.model_dump_json() for result in results],
        }


def solve_all(problems: ray.data.Dataset, model: str, workers: int = 1) -> ray.data.Dataset:
    chain = AoTRunnable("game24", model) | AoTOutputParser(strict=False)
    pool = ray.data.ActorPoolStrategy(size=workers)
    return problems.map_batches(Solver, fn_constructor_args=[chain], compute=pool, batch_size=64)


if __name__ == "__main__":
    games = ray.data.from_items([{"problem": game} for game in ("4 5 6 10", "1 2 3 4")])
    for row in solve_all(games, "embedded").take_all():
        print(row["problem"], row["status"])
