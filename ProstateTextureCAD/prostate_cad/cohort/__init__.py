"""Work on many cases: batch, train and evaluate."""
