"""Calls models through Pydantic AI's model layer. These modules are slow to import, so import them late."""
