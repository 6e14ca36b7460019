"""Artifacts: how everything made is named, planned, locked, built, published and checked."""
