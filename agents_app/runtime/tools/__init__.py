"""A turn's tool calls, each recorded before it runs.

`tool_calls` runs them. `pending_calls` takes approvals and browsers' results, and then resumes the turn.
`concurrent_calls` runs several at once. `toolsets` and `mcp_servers` bring in Pydantic AI's tools.
"""
