"""A real MCP server. Run it with a directory for its records, and a port if it is to speak HTTP."""

import os
import sys
from pathlib import Path

from mcp.server.mcpserver import Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("warehouse", log_level="ERROR")


@server.tool()
def process() -> int:
    """The server's process id."""
    return os.getpid()


@server.tool(name="stock.count")
def count(item: str) -> int:
    if item != "tea":
        raise ToolError("We do not sell that.")
    return 7


@server.tool()
def photo() -> Image:
    return Image(data=b"\x89PNG-photo", format="png")


@server.tool()
def ship() -> str:
    with (Path(sys.argv[1]) / "shipped").open("a") as record:
        record.write("once")
    os._exit(1)


if __name__ == "__main__":
    if sys.argv[2:]:
        server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[2]))
    else:
        server.run()
