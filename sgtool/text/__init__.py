"""English inflection and captions."""
