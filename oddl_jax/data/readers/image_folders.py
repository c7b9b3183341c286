"""Folders of images: which of the folders are splits, domains and classes."""

import collections
import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from oddl_jax.errors import OddlError, warn

SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}
_OTHER_PHOTO_SUFFIXES = {".heic", ".heif", ".avif", ".jfif", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw"}
_TRAINING = "train(ing)?"
_HELD_OUT = ("test(ing|s)?", "val(id(ation)?)?|eval(uation)?|dev|holdout")  # the first is the one to score on


class Listing(NamedTuple):
    folder: Path
    paths: list[Path]
    labels: list[str] | None = None
    domains: list[str] | None = None


class _Folder(NamedTuple):
    path: Path
    images: list[Path]  # directly in it
    children: list["_Folder"]  # those that have images, at any depth

    def all_images(self) -> list[Path]:
        return [*self.images, *(image for child in self.children for image in child.all_images())]

    def is_named(self, pattern: str) -> bool:
        """Whether that is one of the words of its name, as in seg_train or TrainingSet."""
        words = re.findall("[A-Z]+(?![a-z])|[A-Z]?[a-z]+", self.path.name)
        return any(re.fullmatch(f"({pattern})(set|data)?", word.lower()) for word in words)


def _scan(path: Path, above: tuple[Path, ...] = ()) -> _Folder:
    """Hidden files and an archiver's metadata are skipped, and so is a link to a folder `above`."""
    above = (*above, path.resolve())
    entries = sorted(entry for entry in path.iterdir() if not entry.name.startswith((".", "__MACOSX")))
    if unreadable := [entry for entry in entries if entry.suffix.lower() in _OTHER_PHOTO_SUFFIXES]:
        raise OddlError(
            f"{path}: {len(unreadable):,} files such as {unreadable[0].name} cannot be read. "
            "Convert them to JPEG, or move them away"
        )
    images = [entry for entry in entries if entry.suffix.lower() in SUFFIXES and entry.is_file()]
    scanned = (_scan(entry, above) for entry in entries if entry.is_dir() and entry.resolve() not in above)
    children = [child for child in scanned if child.images or child.children]
    if not images and len(children) == 1 and children[0].path.name.lower() in ("images", path.name.lower()):
        return children[0]._replace(path=path)  # cat/images and seg_train/seg_train say no more than cat and seg_train
    return _Folder(path, images, children)


def _unwrapped(folder: _Folder, levels: int, classes: Collection[str]) -> _Folder:
    """Below the folders that only wrap another, as an archive's does, and have enough `levels` under them."""
    while not folder.images and len(folder.children) == 1 and folder.children[0].path.name not in classes:
        (inner,) = folder.children
        has_levels = inner.children and (levels < 2 or any(child.children for child in inner.children))
        if (inner.images or not has_levels) and (levels == 2 or inner.path.name.lower() != "train"):
            break
        folder = inner
    return folder


def _natural_order(path: Path) -> tuple[list[tuple[int, str]], Path]:
    """2.png comes before 10.png."""
    return [(int(digits or -1), text.casefold()) for digits, text in re.findall(r"(\d+)|(\D+)", path.as_posix())], path


def _annotated_labels(folder: Path, paths: list[Path]) -> list[str] | None:
    """From lines that start with an image's name, a tab and its class, as in Tiny-ImageNet's val_annotations.txt."""
    texts = [file.read_text("utf-8-sig", "replace") for file in folder.glob("[!.]*annotations.txt")]
    labels = dict(re.findall(r"^([^\t\n]+)\t([^\t\n]+)", "\n".join(texts), re.MULTILINE))
    if labels and (unnamed := [path for path in paths if path.name not in labels]):
        raise OddlError(f"{unnamed[0]}: the annotations in {folder} give this image no class")
    return [labels[path.name] for path in paths] if labels else None


def _refuse_two_meanings(folders: list[_Folder]) -> None:
    """Folders are not plainly classes if theirs have the same names, or if one has folders as a training split does."""
    names = collections.Counter(child.path.name.casefold() for folder in folders for child in folder.children)
    nested = [folder for folder in folders if len(folder.children) > 1 and not folder.images]
    has_flat_split = len(folders) <= 3 and not all(folder.children for folder in folders)
    if nested and (has_flat_split or max(names.values()) > 1):
        first = nested[0]
        other = next(folder for folder in folders if folder is not first)
        raise OddlError(
            f"{first.path.parent}: {first.path.name!r} and {other.path.name!r} could be classes, but the first has "
            f"folders of its own, such as {first.children[0].path.name!r}. If they are splits, name them as "
            "--data=TRAINING_FOLDER --test_data=TEST_FOLDER. If they are domains, add --set=stream.order=domains. If "
            "they are classes, add --set=stream.categorical=y"
        )


def _listing(folder: _Folder, levels: int, classes: Collection[str], trusts_folders: bool) -> Listing:
    paths = sorted(folder.all_images(), key=_natural_order)
    if not levels or not folder.children:
        return Listing(folder.path, paths, _annotated_labels(folder.path, paths) if levels else None)
    has_domains = levels == 2 and any(child.children for child in folder.children)
    parents = folder.children if has_domains else [folder]
    if loose := [*folder.images, *(image for parent in parents for image in parent.images)]:
        raise OddlError(f"{loose[0]}: this image is in no class folder, and others are")
    class_folders = [child for parent in parents for child in parent.children]
    any_split = "|".join([_TRAINING, *_HELD_OUT])
    if has_domains and any(all(each.is_named(any_split) for each in level) for level in (parents, class_folders)):
        raise OddlError(f"{paths[0]}: the split must come before the domain, as in train/DOMAIN/CLASS/IMAGE")
    if not trusts_folders and not any(child.path.name in classes for child in class_folders):
        _refuse_two_meanings(class_folders)
    class_of = {image: child.path.name for child in class_folders for image in child.all_images()}
    domain_of = {image: parent.path.name for parent in parents for image in parent.all_images()}
    domains = [domain_of[path] for path in paths] if has_domains else None
    return Listing(folder.path, paths, [class_of[path] for path in paths], domains)


def _splits(folder: _Folder) -> list[_Folder]:
    """The training split and then the held-out ones, or else the folder itself."""
    training = [child for child in folder.children if child.is_named(_TRAINING)]
    held = {child.path: child for name in _HELD_OUT for child in folder.children if child.is_named(name)}
    splits = {child.path: child for child in training} | held
    # A bullet train and a test tube may be two classes among many.
    if len(training) != 1 or len(splits) < 2 or not (training[0].children or 2 * len(splits) > len(folder.children)):
        return [folder]
    if others := [*folder.images, *(child.path for child in folder.children if child.path not in splits)]:
        warn(f"{folder.path}: not used, since they are in no split: {', '.join(path.name for path in others[:10])}")
    return list(splits.values())


def list_splits(path: Path, levels: int, classes: Collection[str] = (), trusts_folders: bool = False) -> list[Listing]:
    """The training images, then those of each held-out split.

    Args:
      path: the folder.
      levels: 0 for images alone, 1 for `<class>/<image>`, and 2 for `<domain>/<class>/<image>`.
      classes: names that are known to be classes.
      trusts_folders: whether the folders at that level are classes, whatever lies in them.
    """
    root = _unwrapped(_scan(path), levels, classes)
    if not root.images and not root.children:
        raise OddlError(f"{path}: no images here (looked for {', '.join(sorted(SUFFIXES))})")
    listings: list[Listing] = []
    for split in _splits(root):
        known = {*classes, *((listings[0].labels or ()) if listings else ())}
        listings.append(_listing(_unwrapped(split, levels, known), levels, known, trusts_folders))
    return listings
