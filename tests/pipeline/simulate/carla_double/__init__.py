"""A stand-in for CARLA's server. Maps, transforms, settings, weathers and commands are the real client's.

`server.py` is the process that gets launched, and can crash or hang. `client.py` takes the place of `carla.Client`,
holds the world, and asks that process before each call whether it is still there. Both are steered through the folder
named by CARLA_DOUBLE: a file called crash, hang, abort, drop or collide makes that happen once, in mid-case.
"""
