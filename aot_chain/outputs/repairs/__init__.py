"""One class for each way to repair a document. A clean reply needs none of them."""
