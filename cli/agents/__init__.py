"""What coding agents call and read: the hook, the MCP server, and their settings files."""
