"""Reading and updating elements by index or mask."""
