"""Image networks from timm, for spectrograms."""

import logging

from torch import Tensor, nn

from earmark.errors import EarmarkError


class LastMap(nn.Module):
    def __init__(self, maps: nn.Module) -> None:
        super().__init__()
        self.maps = maps
        self.channels_last = getattr(maps, "output_fmt", None) == "NHWC"

    def forward(self, pictures: Tensor) -> Tensor:
        last = self.maps(pictures)[-1]
        return last.permute(0, 3, 1, 2) if self.channels_last else last


def timm_backbone(name: str, *, channels: int, pretrained: bool) -> nn.Module:
    """(windows, `channels`, frames, bands) to its last feature map, with the axes in that order."""
    try:
        import timm
    except (ImportError, RuntimeError) as error:  # the latter: torchvision is for another torch
        raise EarmarkError(
            f"The backbone {name} needs timm, and a torchvision that was built for this torch: "
            f"pip install -e '.[timm]'. Importing it gave: {error}"
        ) from None
    logging.getLogger("timm").setLevel(logging.ERROR)  # it warns of the classifier that is left off
    own = name.removeprefix("timm/")
    own = f"hf-hub:{own}" if "/" in own and ":" not in own else own
    try:
        return LastMap(timm.create_model(own, pretrained, in_chans=channels, features_only=True))
    except Exception as error:  # an unknown name, or whatever the download raises
        raise EarmarkError(f"timm can't load the backbone {name}: {error}") from error
