"""An MCP server, as a tea supplier might run one. It knows nothing of Django."""

from typing import Literal

from mcp.server.mcpserver import MCPServer

Tea = Literal["sencha", "oolong", "assam", "rooibos"]

BREWS: dict[Tea, tuple[int, int]] = {
    "sencha": (75, 2),
    "oolong": (90, 3),
    "assam": (100, 4),
    "rooibos": (100, 6),
}

server = MCPServer("brewing", log_level="WARNING")


@server.tool(structured_output=False)
def brewing_guide(tea: Tea) -> str:
    """Find how hot and for how long to brew a tea."""
    degrees, minutes = BREWS[tea]
    return f"Brew {tea} at {degrees} °C for {minutes} minutes."


if __name__ == "__main__":
    server.run()
