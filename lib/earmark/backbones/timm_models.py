"""Image networks from timm, for spectrograms."""

import logging
from functools import partial

from torch import Tensor, nn

from earmark.errors import EarmarkError


class LastFeatureMap(nn.Module):
    def __init__(self, maps: nn.Module) -> None:
        super().__init__()
        self.maps = maps
        self.channels_last = getattr(maps, "output_fmt", None) == "NHWC"

    def forward(self, images: Tensor) -> Tensor:
        last = self.maps(images)[-1]
        return last.permute(0, 3, 1, 2) if self.channels_last else last


def timm_backbone(
    name: str, *, channels: int, size: tuple[int, int], pretrained: bool = True
) -> nn.Module:
    """Make a timm network that returns its last feature map.

    Args:
        name: A timm model, such as "timm/efficientnet_b0.ra_in1k", or a hub repository.
        channels: The number of input channels.
        size: The input's (height, width). ViT and Swin are built for this one size.
        pretrained: Whether to download the published weights.

    Returns:
        A module from (batch, channels, height, width) to (batch, features, rows, columns).

    Example:
        backbone = em.timm_backbone("timm/resnet18.a1_in1k", channels=1, size=(192, 64))
    """
    try:
        import timm
    except (ImportError, RuntimeError) as error:  # the latter: torchvision is for another torch
        raise EarmarkError(
            f"The backbone {name} needs timm, and a torchvision that was built for this torch: "
            f"run `make install EXTRAS=timm`. Importing it gave: {error}"
        ) from None
    logging.getLogger("timm").setLevel(logging.ERROR)  # it warns of the classifier that is left off
    model = name.removeprefix("timm/")
    if "/" in model and ":" not in model:
        model = f"hf-hub:{model}"
    create = partial(timm.create_model, model, pretrained, in_chans=channels, features_only=True)
    try:
        try:
            return LastFeatureMap(create(img_size=size))
        except TypeError:  # convolutional networks take any size, and have no such argument
            return LastFeatureMap(create())
    except Exception as error:  # an unknown name, or whatever the download raises
        raise EarmarkError(f"timm can't build {name} for inputs of {size}: {error}") from error
