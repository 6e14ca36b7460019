"""One folder for each analysis, named after its command."""
