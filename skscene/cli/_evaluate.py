"""skscene evaluate"""

import itertools
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

import skscene
from skscene.cli import _options
from skscene.cli._formatting import (
    ExtraScores,
    format_percent,
    print_collection,
    print_experiment,
    print_json_scores,
    print_scores,
)

if TYPE_CHECKING:
    from skscene import SceneClassifier
    from skscene.evaluation import Evaluation, Experiment, SplitResult
    from skscene.io import Collection

_DEFAULT_SPLITS = 5


class _SplitArguments(NamedTuple):
    splits: Any
    n_train: int | str | None = None
    description: str | None = None  # of predefined splits


def _select_splits(
    collection: "Collection", n_train: int | None, n_splits: int | None, n_folds: int | None
) -> _SplitArguments:
    """Return the splits that the options request, or else the collection's own, or else folds."""
    if n_train or n_splits:
        return _SplitArguments(n_splits or _DEFAULT_SPLITS, n_train or "auto")
    test_name = "test" if collection.part("test") else "validation"
    train, test = collection.part("train"), collection.part(test_name)
    if train and test and not n_folds:
        return _SplitArguments([(train, test)], None, f"its own train and {test_name} parts")
    return _SplitArguments(n_folds or _DEFAULT_SPLITS)


def _make_classifiers(
    methods: tuple[str, ...],
    network: str | None,
    parameters: dict[str, Any],
    seed: int,
    jobs: int,
    on_error: str,
) -> list["SceneClassifier"]:
    """Make a classifier for each distinct method. --network goes to those that have one."""
    names = dict.fromkeys(name.strip() for method in methods for name in method.split(","))
    network_methods = [name for name in names if "network" in name] or names
    classifiers = []
    for name in names:
        method_parameters = {"network": network if name in network_methods else None} | parameters
        classifiers.append(_options.make_classifier(name, seed, jobs, on_error, method_parameters))
    return classifiers


def _run_with_progress(experiment: "Experiment", classifier: "SceneClassifier") -> "Evaluation":
    split_numbers = itertools.count(1)

    def print_split(split: "SplitResult") -> None:
        click.echo(
            f"{classifier.method}, split {next(split_numbers)} of {len(experiment.splits)}: "
            f"{format_percent(split.accuracy)} ({split.train_seconds:.1f} s to train, "
            f"{split.test_seconds:.1f} s to test)",
            err=True,
        )

    return experiment.run(classifier, print_split)


def _collect_extra_scores(
    results: dict[str, "Evaluation"], hierarchy: Any, published: dict[str, float]
) -> ExtraScores:
    levels: list[Any] = [(None, None)] * len(results)
    if hierarchy is not None:
        levels = [
            skscene.evaluation.hierarchy_accuracy(result, hierarchy) for result in results.values()
        ]
    return {
        "first_level_accuracy": [first for first, _ in levels],
        "second_level_accuracy": [second for _, second in levels],
        "published_accuracy": [published.get(method) for method in results],
    }


@click.command("evaluate")
@click.argument("data", required=False)
@click.option(
    "--method", "methods", cls=_options.MethodOption, multiple=True, default=["fisher"],
    show_default=True, metavar="M",
    help="One of {methods}. Repeat it to compare methods on the same splits.",
)  # fmt: skip
@click.option(
    "--train-per-class", "n_train", type=click.IntRange(1), metavar="N",
    help="Train on N images a class, and test on the rest.",
)  # fmt: skip
@click.option(
    "--splits", "n_splits", type=click.IntRange(1), metavar="N",
    help="Draw N such splits; by default 5.",
)  # fmt: skip
@click.option(
    "--folds", "n_folds", type=click.IntRange(2), metavar="K",
    help="Cross-validate, which suits unequal classes.",
)  # fmt: skip
@click.option(
    "--dataset", metavar="NAME",
    help="scene15, scene15-outdoor, labelme, uiuc-sports, mit67 or sun397: in DATA, or downloaded.",
)  # fmt: skip
@click.option(
    "--protocol", metavar="NAME", help="otc, sr-lsr or official; by default the method's paper's."
)
@click.option(
    "--hierarchy", "hierarchy_path", metavar="FILE",
    help="SUN397's hierarchy, to score its upper levels.",
)  # fmt: skip
@_options.add_data_options
@_options.network_option
@_options.add_set_and_cache_options
@_options.seed_option
@_options.jobs_option
@_options.skip_option
@_options.scheduler_option
@_options.json_option
@click.option("--report", metavar="FILE", help="Write an HTML page of the results.")
@click.option("--save-splits", metavar="FILE", help="Write the splits as CSV.")
@click.option("--save-predictions", metavar="FILE", help="Write each test image's label as CSV.")
def run_evaluate(
    data: str | None,
    methods: tuple[str, ...],
    n_train: int | None,
    n_splits: int | None,
    n_folds: int | None,
    dataset: str | None,
    protocol: str | None,
    hierarchy_path: str | None,
    data_options: dict[str, Any],
    network: str | None,
    parameters: dict[str, Any],
    seed: int,
    jobs: int,
    on_error: str,
    scheduler: str | None,
    as_json: bool,
    report: str | None,
    save_splits: str | None,
    save_predictions: str | None,
) -> None:
    """Measure how well a method labels images that it has not seen.

    DATA is a directory with a subdirectory for each class, or a table with the columns path, label
    and optionally group. By default its own train and test parts are used, or else 5 folds. If no
    groups are given, near-duplicates are found and kept on one side of each drawn split.

    \b
    Examples:
      skscene evaluate images/ --report report.html
      skscene evaluate images/ --train-per-class 50 --splits 10 --method otc --method fisher
      skscene evaluate --dataset scene15
    """
    from skscene import datasets, evaluation

    if data is None and dataset is None:
        raise click.UsageError("name a directory or a table of labelled images, or a --dataset")
    if n_folds and (n_train or n_splits):
        raise click.UsageError("--folds cannot go with --train-per-class or --splits")
    if protocol and (dataset is None or n_folds or n_train):
        raise click.UsageError(
            "--protocol needs --dataset, and cannot go with --folds or --train-per-class"
        )
    if dataset and data_options:
        raise click.UsageError(f"--{min(data_options).replace('_', '-')} cannot go with --dataset")
    if dataset:
        on_error = "skip"  # SUN397 has damaged files
    classifiers = _make_classifiers(methods, network, parameters, seed, jobs, on_error)
    first_classifier = classifiers[0]
    inputs: list[Any] = [
        path for classifier in classifiers for path in classifier.list_input_files()
    ]
    hierarchy = None if hierarchy_path is None else evaluation.read_hierarchy(hierarchy_path)

    if dataset is None:
        collection = skscene.io.read_collection(str(data), **data_options)
    else:
        benchmark = datasets.load_benchmark(dataset, data)
        collection = benchmark.collection
        inputs += benchmark.lists
    if dataset and not (n_folds or n_train):
        protocol = protocol or benchmark.get_default_protocol(first_classifier.method)
        splits = benchmark.splits(protocol, n_splits=n_splits, rng=seed)
        arguments = _SplitArguments(splits, None, f"the protocol {protocol}")
    else:
        arguments = _select_splits(collection, n_train, n_splits, n_folds)
    inputs += [data, hierarchy_path, *collection.paths, *collection.unlabelled]
    skscene.io.check_outputs([report, save_splits, save_predictions], inputs)
    if hierarchy is not None:
        evaluation.get_class_parents(sorted(set(collection.labels)), hierarchy)
    print_collection(collection)

    # The cache lasts until the command ends, since the report shows the images too.
    decode_cache = skscene.cache_decoded_images(collection.paths, first_classifier.memory_limit)
    paths = click.get_current_context().with_resource(decode_cache)
    with _options.use_cluster(scheduler), _options.suggest_skip_option():
        experiment = evaluation.plan_experiment(
            first_classifier,
            paths,
            collection.labels,
            arguments.splits,
            groups=collection.groups,
            n_train=arguments.n_train,
            rng=seed,
        )
        description = arguments.description or experiment.description
        print_experiment(experiment, description)
        if save_splits:
            evaluation.write_splits(save_splits, experiment.splits, paths, collection.labels)
        results = {
            classifier.method: _run_with_progress(experiment, classifier)
            for classifier in classifiers
        }

    published = {}
    for method in results if dataset and protocol else ():
        accuracy = datasets.published_accuracy(str(dataset), str(protocol), method, parameters)
        if accuracy is not None:
            published[method] = accuracy
    extra_scores = _collect_extra_scores(results, hierarchy, published)
    if as_json:
        print_json_scores(results, extra_scores, experiment.count_identical_files())
    else:
        print_scores(results, extra_scores)
    if save_predictions:
        evaluation.write_predictions(save_predictions, results, paths)
    if report:
        evaluation.write_report(
            report,
            results,
            paths,
            title=f"{dataset or Path(str(data)).resolve().name}: {description}",
            published=published,
            bands=first_classifier.bands,
            intensity_range=first_classifier.intensity_range,
        )
