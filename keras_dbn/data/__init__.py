"""Data as users hold it, turned into checked rows."""
