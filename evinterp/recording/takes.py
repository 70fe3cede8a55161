"""Tells a folder of takes from a folder that is one take."""

import os
from pathlib import Path

from evinterp.errors import EvinterpError, reading
from evinterp.events import find_source
from evinterp.recording.opening import RECORDING_SUFFIXES
from evinterp.video.images import list_images
from evinterp.video.names import natural_order


def takes_in(path: Path) -> list[Path]:
    """The takes in a folder, or just `path` if that is one itself.

    Folders of images count only where there is nothing else, since beside videos they are usually results.
    """
    if not os.path.isdir(path) or _holds_events(path):
        return [path]
    with reading(path):
        entries, images = natural_order(path.iterdir()), list_images(path)
        found = [each for each in entries if (_holds_events(each) if each.is_dir() else _is_recording(each))]
        if len(images) > len(found):
            return [path]
        found = found or [each for each in entries if each.is_dir() and list_images(each)]
    if not found:
        raise EvinterpError(
            f"{path}: no images here, and no recordings; pass a folder of images, videos, AEDAT, HDF5 or ROS bag files"
        )
    return found


def _is_recording(file: Path) -> bool:
    return file.suffix.lower() in RECORDING_SUFFIXES


def _holds_events(folder: Path) -> bool:
    try:
        return find_source(folder) is not None
    except EvinterpError:  # a damaged take, which is reported when its turn comes
        return True
