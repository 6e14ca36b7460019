"""From the options of a command to the trials that it runs."""
