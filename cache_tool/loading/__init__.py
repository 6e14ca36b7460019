"""From a name, a checkpoint or a module to a network with the preprocessing that its weights expect."""
