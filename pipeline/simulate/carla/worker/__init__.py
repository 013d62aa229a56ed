"""The process that holds CARLA's client. It runs on Python 3.12, and imports only `carla`, NumPy and itself.

The client can abort its process or wait for ever, and cannot reconnect once it has a Traffic Manager. So a worker
lives for one world, and mends nothing: it reports its first failure and ends.
"""
