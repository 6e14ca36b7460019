"""The one loop that trains and scores every network, and what feeds it."""
