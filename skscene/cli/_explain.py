"""skscene explain"""

import click

import skscene
from skscene.cli import _options


@click.command("explain")
@click.argument("model_file", metavar="MODEL")
@click.argument("image")
@click.option("-o", "--output", required=True, metavar="FILE", help="The figure to write.")
@click.option("--label", help="The class to explain; by default the predicted one.")
@_options.network_option
def run_explain(
    model_file: str, image: str, output: str, label: str | None, network: str | None
) -> None:
    """Draw an image beside a map of the evidence for a class, and against it.

    It prints the path, the class and its probability, as `skscene predict` does.

    \b
    Example:
      skscene explain scenes.skscene beach.jpg -o explanation.png
    """
    from skscene.plot import save_explanation  # a missing Matplotlib is reported first

    predictor = skscene.Predictor(model_file, network=network)
    skscene.io.check_outputs([output], [image, *predictor.list_input_files()])
    classes_by_name = {str(value): value for value in predictor.classes}
    explanation = predictor.explain(image, classes_by_name.get(label or "", label))
    save_explanation(explanation, output)
    click.echo(f"{image}\t{explanation.label}\t{round(explanation.probability, 4)}")
