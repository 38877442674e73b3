"""What a site declares, as the runtime sees it: agents, tools, RPC methods and callbacks' arguments.

Nothing here runs work or writes to the database.
"""
