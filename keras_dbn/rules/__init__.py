"""Learning rules. Each turns a batch into gradients, and changes nothing itself."""
