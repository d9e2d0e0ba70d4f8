"""Reshaping, joining and rearranging arrays."""
