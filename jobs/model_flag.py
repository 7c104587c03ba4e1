"""--model, for the commands that use a trained one."""

import argparse
from typing import TYPE_CHECKING

from jobs.shell import lasting_folder

if TYPE_CHECKING:
    from stylefnm_core.inference.model import Model


def add_model_flag(parser: argparse.ArgumentParser) -> None:
    about = "a bundle or its run's folder, local or s3://; models:/NAME@ALIAS or /VERSION"
    parser.add_argument("--model", required=True, metavar="M", help=about)


def open_model(address: str) -> "Model":
    from cluster.registry import local_bundle
    from stylefnm_core.formats import BUNDLE, bundle_folder

    folder = local_bundle(address, str(lasting_folder()))
    BUNDLE.read(bundle_folder(folder))  # a wrong path need not wait for ONNX to be imported

    from stylefnm_core.inference.model import Model

    return Model.open(folder)
