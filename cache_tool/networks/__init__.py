"""The base networks, and the one loop that trains and scores every network."""
