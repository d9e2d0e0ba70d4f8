"""Where Arrays come from, and where their data is."""
