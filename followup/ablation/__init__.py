"""Every condition for every source and seed."""
