"""One target for each experiment, and `tables`, `report` and `all`."""

for target, steps in plan.targets.items():
    if steps:

        rule:
            name:
                target
            input:
                [str(final.output) for final in steps],

    else:

        rule:
            name:
                target
            localrule: True
            params:
                message=plan.why_empty(target),
            shell:
                "echo {params.message:q}"
