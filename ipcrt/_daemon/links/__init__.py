"""Links between systems: the protocol, and the bridge manager that carries it."""
