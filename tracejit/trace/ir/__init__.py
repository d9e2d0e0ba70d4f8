"""The IR as data: Programs, the regions that equations hold, and their text and pictures."""
