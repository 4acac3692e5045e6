"""What all twins share: storage, routing, MCP, faults, the tape, and how sentences are decided."""
