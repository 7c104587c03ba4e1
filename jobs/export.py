"""Write a model as one ONNX file, from aligned crop to passport image."""

import argparse

from jobs.model_flag import add_model_flag, open_model
from jobs.shell import lasting, run


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="stylefnm export", description=__doc__)
    add_model_flag(parser)
    parser.add_argument("--out", required=True, metavar="FILE.onnx", help="a new file")
    arguments = parser.parse_args(argv)
    model, out = open_model(arguments.model), lasting(arguments.out)

    from stylefnm_core.inference.export import export

    graph = export(model, out).graph
    print(f"Wrote {out}")
    for value in (*graph.input, *graph.output):
        axes = [axis.dim_param or str(axis.dim_value) for axis in value.type.tensor_type.shape.dim]
        print(f"  {value.name}: {' x '.join(axes)}, uint8 RGB")


if __name__ == "__main__":
    run(main)
