"""The user's own RDMs (brain, behaviour or models): their files, their order, and which belong together."""
