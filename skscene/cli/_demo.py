"""skscene demo"""

import tempfile
from pathlib import Path

import click

import skscene
from skscene.cli import _options
from skscene.cli._formatting import print_scores


@click.command("demo")
@_options.jobs_option
def run_demo(jobs: int) -> None:
    """Train and test on a toy set. It needs no download.

    \b
    Example:
      skscene demo
    """
    train_images, train_labels = skscene.datasets.toy_tiles("train")
    test_images, test_labels = skscene.datasets.toy_tiles("test")
    images, labels = train_images + test_images, train_labels + test_labels
    split = range(len(train_images)), range(len(train_images), len(images))
    click.echo(
        f"Training on {len(train_images)} tiles from the left of six images that scikit-image "
        f"bundles, and testing on {len(test_images)} from the right.\n"
    )
    classifier = _options.make_classifier("otc", 0, jobs, "raise", {"n_words": 200})
    print_scores({"otc": skscene.evaluation.evaluate(classifier, images, labels, [split])}, {})
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "toy.skscene")
        classifier.fit(train_images, train_labels).save(path)
        (label,) = skscene.load(path).predict(test_images[:1])
    click.echo(f"\nSaved and loaded again, the model labels a tile of {test_labels[0]} as {label}.")
    click.echo(
        "\nThis is a toy: each class is one image. For real figures, give each class a directory "
        "and run\n"
        "  skscene evaluate images/\n"
        "or run the OTC paper's benchmark with\n"
        "  skscene evaluate --dataset scene15"
    )
