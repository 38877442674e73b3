"""What any running work needs, whether it is a turn or a fiber.

This package calls the site's code, renews leases, decides when they have expired, and publishes events.
"""
