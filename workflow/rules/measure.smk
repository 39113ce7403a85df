REFERENCE = BUILD + "/references/{name}.safetensors"
EXPORT = BUILD + "/exports/{name}/status.json"
COMPILE = BUILD + "/compiled/{name}/status.json"
RECORD = str(plan.local.folder) + "/records/{name}.json"


rule reference:
    """Draw a model's inputs and run eager PyTorch on them."""
    input:
        needs(REFERENCE),
    output:
        REFERENCE,
    log:
        BUILD + "/logs/reference/{name}.log",
    params:
        digest(REFERENCE),
    shell:
        RUN_STEP


rule export:
    """Write a model as the file that a system loads."""
    input:
        needs(EXPORT),
    output:
        EXPORT,
    log:
        BUILD + "/logs/export/{name}.log",
    params:
        digest(EXPORT),
    shell:
        RUN_STEP


rule compile:
    """Build a saved Spritz program, and time that."""
    input:
        needs(COMPILE),
    output:
        COMPILE,
    log:
        BUILD + "/logs/compile/{name}.log",
    params:
        digest(COMPILE),
    threads: TIMED_THREADS
    resources:
        gpu=GPUS,
    shell:
        RUN_STEP


rule measure:
    """Check and time one system on one model."""
    input:
        needs(RECORD),
    output:
        RECORD,
    log:
        BUILD + "/logs/measure/{name}.log",
    params:
        digest(RECORD),
    threads: TIMED_THREADS
    resources:
        gpu=GPUS,
    shell:
        RUN_STEP
