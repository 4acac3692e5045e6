"""The HTTP API: REST, event streams, terminals and MCP, over one set of verbs."""
