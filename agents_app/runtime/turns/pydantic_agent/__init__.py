"""A turn that a `pydantic_ai.Agent` drives. Only an agent with `pydantic_agent` imports this.

`driver` runs the agent with the capability in `durability`, which hands its model requests to `requests` and
its tool calls to `calls`. Their results go in the `journal`, and their chunks to the `outlet`. After a crash
the agent runs again from its start, and is given the recorded results.

`private_api` holds all that depends on Pydantic AI's private names.
"""
