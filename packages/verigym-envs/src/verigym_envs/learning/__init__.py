"""Learning interval models from simulators, finding policies with them, and measuring policies."""
