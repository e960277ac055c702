"""Goes from a file's columns to ordered rows: which column plays which part, tags, missing values and time."""
