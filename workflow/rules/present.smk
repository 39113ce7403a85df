COLLECTED = RESULTS + "/{results}/{experiment}.csv"
FIGURE = RESULTS + "/{results}/{experiment}.png"
FIRST_TABLE = RESULTS + "/{results}/tables/models.csv"
REPORT = RESULTS + "/{results}/report.html"
OTHER_TABLES = [f"{table}.{suffix}" for table in TABLES for suffix in TABLE_FORMATS][1:]


localrules:
    collect,
    plot,
    tabulate,
    write_report,


rule collect:
    """Gather an experiment's records in one CSV file."""
    input:
        needs(COLLECTED),
    output:
        COLLECTED,
    log:
        BUILD + "/logs/collect/{results}/{experiment}.log",
    params:
        digest(COLLECTED),
    shell:
        RUN_STEP


rule plot:
    """Draw an experiment."""
    input:
        needs(FIGURE),
    output:
        FIGURE,
        RESULTS + "/{results}/{experiment}.pdf",
    log:
        BUILD + "/logs/plot/{results}/{experiment}.log",
    params:
        digest(FIGURE),
    shell:
        RUN_STEP


rule tabulate:
    """Write each table in CSV, Markdown and LaTeX."""
    input:
        needs(FIRST_TABLE),
    output:
        FIRST_TABLE,
        [RESULTS + "/{results}/tables/" + file for file in OTHER_TABLES],
    log:
        BUILD + "/logs/tabulate/{results}/tables.log",
    params:
        digest(FIRST_TABLE),
    shell:
        RUN_STEP


rule write_report:
    """Put figures, tables and provenance in one HTML file."""
    input:
        needs(REPORT),
    output:
        REPORT,
    log:
        BUILD + "/logs/write_report/{results}/report.log",
    params:
        digest(REPORT),
    shell:
        RUN_STEP
