"""From a Program on whole arrays to the one that a rank runs on its parts, with the collectives between.

Each rank gets a Program of its own, with exact sizes and offsets, so uneven parts need no padding or masks.
All ranks decide from the whole Program alone, and so reach the same collectives in the same order.

`labels` says which axes of an operation go together, `choices` picks layouts from that, `pieces` computes a
rank's part of one operation, `exchanges` moves the data, and `emission` puts it all in order.
"""
