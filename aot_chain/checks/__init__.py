"""What users write: schemas, checks at their paths, rules and tools. Nothing here calls a model."""
