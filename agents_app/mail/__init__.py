"""Mail in and mail out.

In: `message` parses a mail (`lenient`, `headers`, `bodies`, `html`, `automatic` and `quoting` are its parts),
`routing` finds its conversations, and `receiving` stores it. Out: `composing` records a delivery, and
`delivering` attempts it. `providers` holds what differs between Anymail's providers.
"""
