"""On PYTHONPATH, this swaps the client in every process, Ray's workers included."""

import carla


class Client:
    def __new__(cls, *arguments):
        from tests.pipeline.simulate.carla_double.client import Client

        return Client(*arguments)


carla.Client = Client
