"""What a network itself relies on: scrambling inside it, under its own remaining layers and head."""
