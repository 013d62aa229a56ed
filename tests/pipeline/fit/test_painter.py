import pytest
import torch

from codrive.models.painter import LAYERS, ON_CAR, Painter
from codrive.pipeline.core.errors import UserError
from codrive.pipeline.fit.painter import PaintingLoss, fit_painter


def example(height=12, width=20):
    """The decoded video is grey. The recording is the reprojection, with a car of the given paint in it."""
    street, paint = 0.3 * torch.randn(3, height, width), torch.rand(3, 1, 1) - 0.5
    layers = torch.zeros(sum(LAYERS), height, width)
    layers[6:9], layers[ON_CAR, 4:8, 6:14] = street, 1
    layers[-4:-1] = paint * layers[ON_CAR]
    return torch.cat([torch.where(layers[ON_CAR] > 0, paint, street), layers])


def test_the_painter_learns_to_restore_the_street_and_to_draw_a_car_in_its_paint():
    torch.manual_seed(0)
    painter = Painter(8)
    fit_painter(painter, [example() for _ in range(64)], PaintingLoss(None), steps=300, seed=0)
    new = torch.stack([example() for _ in range(8)])
    errors, on_car = (painter(new[:, 3:]) - new[:, :3]).abs().mean(dim=(0, 1)), new[0, 3 + ON_CAR] > 0
    assert errors[~on_car].mean() < 0.05  # from 0.24
    assert errors[on_car].mean() < 0.08  # from 0.25


def test_a_folder_without_a_resnet_is_named(tmp_path):
    with pytest.raises(UserError, match=tmp_path.name):
        PaintingLoss(str(tmp_path))
