"""A server that speaks CARLA 0.9.16's wire protocol to the real client and its Traffic Manager, on loopback.

The built-in simulator draws its pictures. The folder in CARLA_TEST_SERVER holds its maps, a log for each launch, and
the faults that a test asks for, as empty files.
"""
