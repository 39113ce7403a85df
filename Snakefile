"""export → compile → measure → collect → plot. docs/artifact.md lists the targets."""

from snakemake.utils import min_version

min_version("9.0")


include: "workflow/rules/common.smk"
include: "workflow/rules/measure.smk"
include: "workflow/rules/present.smk"
include: "workflow/rules/targets.smk"
include: "workflow/rules/gpu.smk"


rule headline:
    """What runs when no target is named."""
    default_target: True
    input:
        rules.figure11.input,
