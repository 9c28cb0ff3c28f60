"""Reading, searching and editing a trace's files with no mount. The MCP file tools call these."""
