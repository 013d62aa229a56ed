"""Camera images arrive late and in any order, so they are matched by frame id."""

import threading

import carla


class ImageInbox:
    def __init__(self) -> None:
        self.images: dict[int, carla.Image] = {}
        self.arrival = threading.Condition()

    def put(self, image: carla.Image) -> None:
        with self.arrival:
            self.images[image.frame] = image
            self.arrival.notify_all()

    def take(self, frame: int, timeout: float) -> carla.Image:
        with self.arrival:
            if not self.arrival.wait_for(lambda: frame in self.images, timeout):
                raise RuntimeError(f"no image of frame {frame} arrived in {timeout:g} s")
            image = self.images[frame]
            self.images = {number: later for number, later in self.images.items() if number > frame}
            return image
