"""Figures that the two papers print. They are their authors', and were not reproduced here."""

from typing import Any

STYLEFNM, PIM = "StyleFNM paper (arXiv 2312.14544)", "PIM paper (Zhao et al., CVPR 2018)"
YAWS = ("±15°", "±30°", "±45°", "±60°", "±75°", "±90°")
CFP = ("accuracy", "eer", "auc")

# Each protocol's columns, then its rows: method, source and figures.
TABLES: dict[str, tuple[Any, ...]] = {
    "multipie-1": (
        YAWS,
        ("Light CNN", f"{STYLEFNM}, table I", (99.8, 95.1, 71.2, 32.7, 10.5, 2.6)),
        ("FNM + Light CNN", f"{STYLEFNM}, table I", (99.9, 99.5, 98.2, 93.7, 81.3, 55.8)),
        ("StyleFNM + Light CNN", f"{STYLEFNM}, table I", (100.0, 99.9, 99.8, 99.0, 95.5, 86.2)),
        ("Light CNN-29, fine-tuned", f"{PIM}, table 2", (99.8, 99.2, 97.9, 95.2, 76.1, 33.0)),
        ("PIM (Light CNN-29)", f"{PIM}, table 2", (99.8, 99.4, 98.3, 97.7, 91.2, 75.0)),
    ),
    "multipie-2": (
        YAWS,
        ("Light CNN-29, fine-tuned", f"{PIM}, table 3", (99.1, 98.6, 97.7, 91.4, 68.7, 27.1)),
        ("PIM (Light CNN-29)", f"{PIM}, table 3", (99.3, 99.0, 98.5, 98.1, 95.0, 86.5)),
    ),
    "ijba": (
        ("tar_at_far_0.01", "tar_at_far_0.001", "rank1", "rank5"),
        ("Light CNN", f"{STYLEFNM}, table II", (82.7, 67.4, 84.5, 92.6)),
        ("FNM + Light CNN", f"{STYLEFNM}, table II", (93.0, 84.0, 93.4, 96.7)),
        ("StyleFNM + Light CNN", f"{STYLEFNM}, table II", (94.6, 87.7, 94.9, 97.4)),
    ),
    "cfp-fp": (
        CFP,
        ("Light CNN-29", f"{PIM}, table 4", (92.47, 8.71, 97.77)),
        ("PIM (Light CNN-29)", f"{PIM}, table 4", (93.10, 7.69, 97.65)),
    ),
    "cfp-ff": (
        CFP,
        ("Light CNN-29", f"{PIM}, table 4", (99.64, 0.57, 99.92)),
        ("PIM (Light CNN-29)", f"{PIM}, table 4", (99.44, 0.86, 99.92)),
    ),
}


def published(protocol: str) -> list[dict[str, Any]]:
    """For Multi-PIE the figures are rank-1 by yaw."""
    columns, *rows = TABLES.get(protocol, ((),))
    return [
        {"method": method, "source": source, "figures": dict(zip(columns, figures, strict=True))}
        for method, source, figures in rows
    ]
