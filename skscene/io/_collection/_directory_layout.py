"""Mapping the levels of a directory tree to classes, splits and groups."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple, NoReturn

DirectoryPath = tuple[str, ...]  # the components of a path, relative to the collection's root
ImageCounts = Mapping[DirectoryPath, int]  # images in subdirectories are not counted

_SPLIT_PATTERNS = {
    "train": "train|training|trainval",
    "test": "test|testing|holdout",
    "validation": "val|valid|validate|validation|dev|eval|evaluation",
}
_SPLIT_SUFFIX_PATTERN = "(sets?|data|dataset|images?|imgs?|photos?)?"  # as in "trainset"
_LEVEL_ROLES = ("class", "classes", "split", "group", "skip")
# The images directly in a directory are left unassigned if they number at most this fraction of
# the images in its subdirectories.
_MAX_UNASSIGNED_FRACTION = 0.05


class DirectoryLabel(NamedTuple):
    """The class, split and group of the images in one directory."""

    label: str
    split: str | None
    group: str | None


def parse_split_name(name: str) -> str | None:
    """Return the split that all of `name` denotes, as "Train" and "val" do, or None."""
    for split, pattern in _SPLIT_PATTERNS.items():
        if re.fullmatch(f"({pattern}){_SPLIT_SUFFIX_PATTERN}", name.lower()):
            return split
    return None


@functools.lru_cache(maxsize=1024)
def find_split_name(name: str) -> str | None:
    """Return the split that a word of `name` denotes, or None if there are zero or several.

    "seg_train", "TestImages" and "val2017" each denote one split.
    """
    spaced_name = re.sub("(?<=[a-z])(?=[A-Z])", " ", name)
    words = re.findall(r"[^\W\d_]+", spaced_name)
    splits = {parse_split_name(word) for word in words} - {None}
    return splits.pop() if len(splits) == 1 else None


class _LayoutCandidate(NamedTuple):
    """The levels of one directory's path that are assumed to name its class and its split."""

    directory: DirectoryPath
    class_levels: tuple[int, ...]
    split_level: int | None = None

    @property
    def class_path(self) -> DirectoryPath:
        return tuple(self.directory[level] for level in self.class_levels)

    @property
    def split(self) -> str | None:
        if self.split_level is None:
            return None
        return find_split_name(self.directory[self.split_level])

    def format_layout(self, selection: slice | None = None) -> str:
        """Return the `layout` whose classes are ``class_levels[selection]``, by default all."""
        roles = ["skip"] * len(self.directory)
        if self.split_level is not None:
            roles[self.split_level] = "split"
        for level in self.class_levels[selection or slice(None)]:
            roles[level] = "class"
        if selection is None:
            roles[self.class_levels[0]] = "classes"
            roles = [role for role in roles if role != "class"]
        while roles[-1] == "skip":
            roles.pop()
        return "/".join(roles)


def _raise_ambiguity_error(reason: str, effects_by_layout: dict[str, str]) -> NoReturn:
    choices = "; or ".join(f"{layout!r} {effect}" for layout, effect in effects_by_layout.items())
    raise ValueError(f"{reason}. Set layout (--layout): {choices}")


def _collect_ancestors(directories: Iterable[DirectoryPath]) -> set[DirectoryPath]:
    return {directory[:depth] for directory in directories for depth in range(len(directory))}


def _find_leaves(directories: Collection[DirectoryPath]) -> list[DirectoryPath]:
    ancestors = _collect_ancestors(directories)
    return [directory for directory in directories if directory not in ancestors]


def _find_common_prefix(directories: Iterable[DirectoryPath]) -> DirectoryPath:
    prefix = []
    for names in zip(*directories, strict=False):
        if len(set(names)) > 1:
            break
        prefix.append(names[0])
    return tuple(prefix)


def _partition_classes(
    candidates: Iterable[_LayoutCandidate],
) -> tuple[set[DirectoryPath], set[DirectoryPath]]:
    """Return the class paths of the training split, and those of the held-out splits."""
    with_class = [candidate for candidate in candidates if candidate.class_levels]
    return (
        {candidate.class_path for candidate in with_class if candidate.split == "train"},
        {candidate.class_path for candidate in with_class if candidate.split != "train"},
    )


def _strip_repeated_split_levels(candidates: list[_LayoutCandidate]) -> list[_LayoutCandidate]:
    """Remove the leading class levels that name the split of `candidates` again.

    Extracting an archive often duplicates a directory, as in seg_train/seg_train.
    """
    split = candidates[0].split
    prefix = _find_common_prefix(_find_leaves([candidate.class_path for candidate in candidates]))
    repeat_count = 0
    while repeat_count < len(prefix) and find_split_name(prefix[repeat_count]) == split:
        repeat_count += 1
    return [
        candidate._replace(class_levels=candidate.class_levels[repeat_count:])
        for candidate in candidates
    ]


def _strip_common_levels(candidates: list[_LayoutCandidate]) -> list[_LayoutCandidate]:
    """Remove the leading and trailing class levels that all classes of one split have in common."""
    class_paths = _find_leaves([candidate.class_path for candidate in candidates])
    max_removed = max(0, min(map(len, class_paths)) - 1)
    prefix = _find_common_prefix(class_paths)
    suffix = _find_common_prefix(class_path[::-1] for class_path in class_paths)
    prefix_length = min(max_removed, len(prefix))
    suffix_length = min(max_removed - prefix_length, len(suffix))
    stripped = []
    for candidate in candidates:
        levels = candidate.class_levels
        stop = len(levels) - suffix_length
        stripped.append(candidate._replace(class_levels=levels[prefix_length:stop]))
    return stripped


def _make_split_candidates(
    directories: Collection[DirectoryPath], level: int
) -> list[_LayoutCandidate]:
    """Return a candidate for each directory that names a split at `level` (-1 is its last)."""
    split_directories = [
        directory
        for directory in directories
        if level < len(directory) and find_split_name(directory[level])
    ]
    prefix_length = len(_find_common_prefix(directory[:level] for directory in split_directories))
    candidates_by_name = defaultdict(list)
    for directory in split_directories:
        split_level = level % len(directory)
        class_levels = tuple(i for i in range(prefix_length, len(directory)) if i != split_level)
        candidate = _LayoutCandidate(directory, class_levels, split_level)
        candidates_by_name[directory[level]].append(candidate)
    splits = [_strip_repeated_split_levels(split) for split in candidates_by_name.values()]
    candidates = [candidate for split in splits for candidate in split]
    training_classes, held_out_classes = _partition_classes(candidates)
    if held_out_classes and not training_classes & held_out_classes:
        return [candidate for split in splits for candidate in _strip_common_levels(split)]
    return candidates


def _is_split_layout(
    candidates: list[_LayoutCandidate], directories: Collection[DirectoryPath]
) -> bool:
    """Return whether the tree's structure confirms the splits that `candidates` assume.

    A name is not sufficient, since "train" may be a class. Raise ValueError if it is ambiguous.
    """
    training_classes, held_out_classes = _partition_classes(candidates)
    common_classes = training_classes & held_out_classes
    unassigned = set(_find_leaves(directories)) - {candidate.directory for candidate in candidates}
    split_count = len({candidate.split for candidate in candidates})
    if not common_classes and len(training_classes) < 2:
        if not unassigned and split_count > 1 and len(held_out_classes) < 2:
            raise ValueError(
                f"{'/'.join(candidates[0].directory)} and {'/'.join(candidates[-1].directory)} "
                "are named like splits, but contain no class directories. Pass a table of their "
                "labels, or if they are the classes, set layout (--layout) to 'classes'"
            )
        return False
    if not unassigned:
        return True

    example = next(
        candidate
        for candidate in candidates
        if candidate.split == "train" and candidate.class_levels
    )
    assert example.split_level is not None
    training_directory = example.directory[: example.split_level + 1]
    contains_classes = example.split_level < example.class_levels[0]
    if not common_classes and not contains_classes:
        return False
    if (
        common_classes
        and contains_classes
        and len(training_classes) > 1
        and len(unassigned) <= len(candidates)
    ):
        return True
    is_exact_match = contains_classes and parse_split_name(training_directory[-1]) is not None
    if is_exact_match and (split_count > 1 or len(unassigned) == 1):
        return True
    are_unassigned_flat = all(len(directory) <= len(training_directory) for directory in unassigned)
    if (
        common_classes
        or len(candidates) > len(unassigned)
        or (is_exact_match and are_unassigned_flat)
    ):
        _raise_ambiguity_error(
            f"{'/'.join(training_directory)} is named like a training split, but "
            f"{'/'.join(min(unassigned))} is in no split",
            {
                example.format_layout(): "reads only the splits",
                "class": "makes each top-level directory a class",
                "classes": "makes each innermost directory a class",
            },
        )
    return False


def _detect_splits(image_counts: ImageCounts) -> list[_LayoutCandidate]:
    """Return the candidates for the level that names the splits, or for an unsplit tree.

    Levels that name several splits are tried first, then those that cover the most images.
    """

    def compute_sort_key(candidates: list[_LayoutCandidate]) -> tuple[bool, int]:
        splits = {candidate.split for candidate in candidates}
        return len(splits) > 1, sum(image_counts[candidate.directory] for candidate in candidates)

    max_depth = max(map(len, image_counts))
    candidates_by_level = [
        _make_split_candidates(image_counts, level) for level in [*range(max_depth), -1]
    ]
    for candidates in sorted(candidates_by_level, key=compute_sort_key, reverse=True):
        if candidates and _is_split_layout(candidates, image_counts):
            return [candidate for candidate in candidates if candidate.class_levels]
    return [_LayoutCandidate(directory, tuple(range(len(directory)))) for directory in image_counts]


def _resolve_mixed_directories(
    candidates: list[_LayoutCandidate], image_counts: ImageCounts
) -> list[_LayoutCandidate]:
    """Resolve the directories that contain both images and subdirectories of images.

    Each becomes one class with its subdirectories, unless it has so few images that they are
    left unassigned.
    """
    class_sizes: Counter[DirectoryPath] = Counter()
    for candidate in candidates:
        class_sizes[candidate.class_path] += image_counts[candidate.directory]
    merged: set[DirectoryPath] = set()
    unassigned: set[DirectoryPath] = set()
    for class_path in sorted(_collect_ancestors(class_sizes) & class_sizes.keys()):
        if merged & _collect_ancestors([class_path]):
            continue
        depth = len(class_path)
        descendants = [
            path for path in class_sizes if path[:depth] == class_path and path != class_path
        ]
        size = class_sizes[class_path]
        descendant_sizes = [class_sizes[path] for path in descendants]
        siblings = {path[:depth] for path in class_sizes if path[: depth - 1] == class_path[:-1]}
        siblings.discard(class_path)
        are_siblings_classes = bool(siblings) and siblings <= class_sizes.keys()
        max_unassigned = max(1, _MAX_UNASSIGNED_FRACTION * sum(descendant_sizes))
        if (
            len(descendants) == 1
            or size >= sum(descendant_sizes)
            or (are_siblings_classes and size > min(descendant_sizes))
        ):
            merged.add(class_path)
        elif size < min(descendant_sizes) and size <= max_unassigned:
            unassigned.add(class_path)
        else:
            example = next(
                candidate for candidate in candidates if candidate.class_path == descendants[0]
            )
            _raise_ambiguity_error(
                f"{'/'.join(class_path)} contains {size} images and {len(descendants)} "
                "subdirectories of images",
                {
                    example.format_layout(slice(depth)): "merges them into one class",
                    example.format_layout(): "makes each subdirectory a class and skips the images",
                },
            )

    def merge_into_ancestor(candidate: _LayoutCandidate) -> _LayoutCandidate:
        merged_ancestors = merged & _collect_ancestors([candidate.class_path])
        if not merged_ancestors:
            return candidate
        ancestor_depth = len(merged_ancestors.pop())
        return candidate._replace(class_levels=candidate.class_levels[:ancestor_depth])

    return [
        merge_into_ancestor(candidate)
        for candidate in candidates
        if candidate.class_path not in unassigned
    ]


def _check_crossed_levels(candidates: list[_LayoutCandidate]) -> None:
    """Raise ValueError if several directories contain the same subdirectory names.

    The two levels are then crossed factors, and either could be the class.
    """
    classes = {candidate.class_path: candidate for candidate in candidates}
    level = len(_find_common_prefix(classes))
    if all(len(path) > level + 1 and path[level] == path[level + 1][0] for path in classes):
        return  # an alphabetical index, as in SUN397
    leaf_name_counts = Counter(path[-1] for path in classes)
    child_counts = Counter(path[:-1] for path in classes)
    repeated = [path for path in classes if leaf_name_counts[path[-1]] > 1]
    crossed = [path for path in repeated if len(path) > 1 and child_counts[path[:-1]] > 1]
    if crossed and 2 * len(repeated) >= len(classes):
        first = crossed[0]
        second = next(path for path in repeated if path[-1] == first[-1] and path != first)
        example = classes[first]
        _raise_ambiguity_error(
            f"{'/'.join(first)} and {'/'.join(second)} may be one class or two (to define splits, "
            "name their directories train and test)",
            {
                example.format_layout(slice(-1, None)): f"gives classes such as {first[-1]!r}",
                example.format_layout(slice(-1)): f"such as {'/'.join(first[:-1])!r}",
                example.format_layout(): f"such as {'/'.join(first)!r}",
            },
        )


def infer_layout(image_counts: ImageCounts) -> dict[DirectoryPath, DirectoryLabel]:
    """Infer the class and split of each directory. Omit the directories that are in no class."""
    candidates = _resolve_mixed_directories(_detect_splits(image_counts), image_counts)
    _check_crossed_levels(candidates)
    return {
        candidate.directory: DirectoryLabel("/".join(candidate.class_path), candidate.split, None)
        for candidate in candidates
    }


def _join_levels(directory: DirectoryPath, level_roles: list[str], role: str) -> str:
    """Join the components of `directory` whose level has `role`."""
    levels = zip(directory, level_roles, strict=False)
    return "/".join(name for name, level_role in levels if level_role == role)


def apply_layout(
    directories: Collection[DirectoryPath], layout: str
) -> dict[DirectoryPath, DirectoryLabel]:
    """Label each directory by the roles in `layout`. Omit the directories that do not match."""
    roles = layout.replace("\\", "/").strip("/").split("/")
    class_role_count = ("class" in roles) + roles.count("classes")  # "class" may be repeated
    if not set(roles) <= set(_LEVEL_ROLES) or class_role_count != 1 or roles.count("split") > 1:
        raise ValueError(
            f"layout={layout!r} must name each directory level as class, split, group or skip, "
            "as in 'split/class'; 'classes' matches any number of class levels"
        )
    labels = {}
    for directory in _find_leaves(directories) if "classes" in roles else directories:
        if len(directory) < len(roles):
            continue
        level_roles = list(roles)
        if "classes" in roles:
            index = roles.index("classes")
            level_roles[index : index + 1] = ["class"] * (len(directory) - len(roles) + 1)
        label = _join_levels(directory, level_roles, "class")
        split_name = _join_levels(directory, level_roles, "split")
        group = _join_levels(directory, level_roles, "group")
        split = find_split_name(split_name)
        if split or not split_name:
            labels[directory] = DirectoryLabel(label, split, group or None)
    if not labels:
        deepest = max(directories, key=len)
        raise ValueError(
            f"no directory matches layout={layout!r} (the deepest is {'/'.join(deepest)}); "
            "split directories must be named train, test or validation"
        )
    return labels


def find_held_out_directories(
    directories: Iterable[DirectoryPath], labels: Mapping[DirectoryPath, DirectoryLabel]
) -> set[DirectoryPath]:
    """Return those of the unlabelled `directories` that are in a test or validation split.

    `labels` describes the labelled directories. It may lack a split whose images are all
    unlabelled, so splits are recognized by name at any level. A directory with such a name is no
    split if it contains labelled training images, as the class train/test_track does.
    """
    if not any(label.split for label in labels.values()):
        return set()
    training_tree = {directory for directory, label in labels.items() if label.split == "train"}
    training_tree |= _collect_ancestors(training_tree)

    def is_held_out(directory: DirectoryPath) -> bool:
        return any(
            find_split_name(name) in ("test", "validation")
            and directory[:depth] not in training_tree
            for depth, name in enumerate(directory, start=1)
        )

    return set(filter(is_held_out, directories))
