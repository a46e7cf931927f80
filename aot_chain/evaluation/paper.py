"""The GPT-4 results of Sel et al. (arXiv 2308.10379), from their Tables 1, 3, 6, 7 and 9."""

# The paper's score for each data set and method. What it calls AoT is `aot-unchecked` here.
FIGURES = {
    "game24": {
        "io": "7.3%",
        "cot": "4.0%",
        "cot-sc": "9.0%",
        "refine": "27%",
        "tot": "69%",
        "aot-unchecked": "71%",
        "aot-short": "48%",
    },
    "crossword": {"io": "14%", "cot": "15.6%", "tot": "46.5%", "aot-unchecked": "52%"},
    "creative_writing": {"io": "6.19", "cot": "6.93", "tot": "7.56", "aot-unchecked": "7.58"},
    "gsm8k": {"io": "51%", "cot": "86%", "tot": "90%", "aot-unchecked": "89%"},
    "strategyqa": {"io": "73%", "cot": "82%", "tot": "83%", "aot-unchecked": "84%"},
    "coin_change": {"io": "72%", "cot": "76%", "aot-unchecked": "96%"},
    "edit_distance": {"io": "61%", "cot": "64%", "aot-unchecked": "90%"},
}
# The measure that those scores are in, for the data sets where it is not `success`.
MEASURES = {"crossword": "words", "creative_writing": "coherence"}
