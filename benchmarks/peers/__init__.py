"""Other implementations of skscene's algorithms, for tests and timing comparisons."""
