"""Datasets: from the files that users have to decoded, labelled, split images."""
