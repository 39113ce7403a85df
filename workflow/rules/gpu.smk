"""`build_cuda` and `build_rocm`, which need the makers' compilers and no GPU."""

from harness import gpu_builds
from harness.sources import compiler_digest, module_digest

GPU_BUILD = str(Path(plan.config["build"], "gpu_builds"))


rule gpu_build:
    """Compile one model for one GPU architecture."""
    output:
        GPU_BUILD + "/{name}.json",
    log:
        GPU_BUILD + "/logs/{name}.log",
    params:
        python=f"PYTHONPATH={shlex.quote(workflow.basedir)} {shlex.quote(sys.executable)}",
        settings=[plan.config["tiny"], plan.config["models"]],
        code=lambda wildcards: [compiler_digest(), module_digest("harness.gpu_builds", "models")],
    shell:
        "{params.python} -m harness.gpu_builds {RESOLVED_CONFIG:q} {output:q} > {log:q} 2>&1"
        " || {{ tail -n 5 {log:q} >&2; exit 1; }}"


for target in gpu_builds.ARCHS:

    rule:
        name:
            f"build_{target}"
        localrule: True
        input:
            [f"{GPU_BUILD}/{name}.json" for name in gpu_builds.builds(plan.config, target)],
        output:
            f"{RESULTS}/builds/{target}.md",
            f"{RESULTS}/builds/{target}.csv",
        run:
            gpu_builds.tabulate([Path(record) for record in input], Path(output[0]))
