"""The systems that are compared, Spritz among them, behind one interface: see `interface`."""
