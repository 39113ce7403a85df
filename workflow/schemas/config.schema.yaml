$schema: https://json-schema.org/draft/2020-12/schema
description: The workflow's configuration, once the files under config/ and any overrides are merged.
type: object
additionalProperties: false
properties:
  device:
    description: Where models run. `auto` takes a GPU if there is one and PyTorch is built for it.
    enum: [auto, cpu, cuda, rocm]
  threads:
    description: CPU threads that each system may use.
    anyOf: [{const: all}, {type: integer, minimum: 1}]
  results: {description: The folder for records and figures., $ref: "#/$defs/path"}
  build: {description: The folder for exported models and logs., $ref: "#/$defs/path"}
  tiny: {description: Use each model's toy sizes., type: boolean}
  skip: {description: "Models, systems, groups and variants to leave out.", $ref: "#/$defs/names"}
  largest_batch: {description: Leave out larger batches., type: integer, minimum: 1}
  seconds: {description: How long each set-up is timed., type: number, exclusiveMinimum: 0}
  time_limit:
    description: Seconds that a peer has to export, or to compile and run each input once.
    type: number
    exclusiveMinimum: 0
  noise:
    description: A timing is repeated if its interquartile range is above this share of its median.
    type: number
    exclusiveMinimum: 0
  attempts: {description: How often a noisy timing is taken at most., type: integer, minimum: 1}
  exclusive: {description: Give each timed job the machine to itself., type: boolean}
  models:
    $ref: "#/$defs/table"
    additionalProperties:
      type: object
      additionalProperties: false
      required: [label]
      properties:
        label: {type: string}
        about: {description: One line for the table of models., type: string}
        source: {description: "Its file under models/ as a dotted name, if not its key.", $ref: "#/$defs/module"}
        groups: {$ref: "#/$defs/names"}
        batches: {$ref: "#/$defs/batches"}
        options: {description: Keywords for the model's `build`., type: object}
  systems:
    $ref: "#/$defs/table"
    additionalProperties:
      type: object
      additionalProperties: false
      required: [label, colour]
      properties:
        label: {type: string}
        colour: {type: string, pattern: "^#[0-9a-fA-F]{6}$"}
        groups: {$ref: "#/$defs/names"}
        adapter: {description: "Its file under baselines/systems/, if not its key.", $ref: "#/$defs/module"}
        format: {description: The exported file that it loads., enum: [onnx, spritz, weights]}
        ports: {description: The folder under baselines/ports/ that it draws on., $ref: "#/$defs/name"}
        models: {description: The only models that it is for., $ref: "#/$defs/names"}
        devices: {description: The only devices that it is for., type: array, items: {$ref: "#/$defs/device"}}
        options: {description: Passed to the adapter., type: object}
  variants:
    $ref: "#/$defs/table"
    additionalProperties:
      type: object
      additionalProperties: false
      required: [label]
      properties:
        label: {type: string}
        single_input: {description: Time the first input alone instead of the rotation., type: boolean}
        traced: {description: Run the straight-line program for the first input's path., type: boolean}
        profile: {description: Measure the time in kernels too., type: boolean}
        options: {description: Keywords for `build` that change the inputs but not their shapes., type: object}
  experiments:
    $ref: "#/$defs/table"
    propertyNames:
      description: An experiment is a target, so it cannot have the name of a rule.
      not: {enum: [all, headline, tables, report, reference, export, compile, measure, collect, plot, tabulate, write_report]}
    additionalProperties:
      type: object
      additionalProperties: false
      required: [title, models, systems]
      properties:
        title: {type: string}
        note: {description: A sentence for the caption., type: string}
        models: {$ref: "#/$defs/names"}
        systems: {$ref: "#/$defs/names"}
        variants: {$ref: "#/$defs/names"}
        batches: {$ref: "#/$defs/batches"}
        labels: {description: Other labels for systems., type: object, additionalProperties: {type: string}}
        device: {description: The only device that it is for., $ref: "#/$defs/device"}
        speedups: {description: Add a panel of speed-ups over the fastest peer., type: boolean}
        kernel_time: {description: Show the time in kernels., type: boolean}
        against: {description: Draw lines against this option of the variants., enum: [share]}
  claims:
    type: array
    items:
      type: object
      additionalProperties: false
      required: [claim, paper, experiment, slower, faster]
      properties:
        claim: {type: string}
        paper: {type: number, exclusiveMinimum: 1}
        experiment: {$ref: "#/$defs/name"}
        model: {$ref: "#/$defs/name"}
        batch: {type: integer}
        slower: {$ref: "#/$defs/side"}
        faster: {$ref: "#/$defs/side"}
$defs:
  name: {type: string, pattern: "^[A-Za-z][A-Za-z0-9_]*$"}
  module: {type: string, pattern: "^[A-Za-z][A-Za-z0-9_.]*$"}
  names: {type: array, items: {$ref: "#/$defs/name"}}
  table: {type: object, propertyNames: {$ref: "#/$defs/name"}}
  path: {type: string, pattern: "^[^{}]+$"}
  device: {enum: [cpu, cuda, rocm]}
  batches: {type: array, minItems: 1, items: {type: integer, minimum: 1}}
  side:
    type: object
    additionalProperties: false
    properties:
      systems: {$ref: "#/$defs/names"}
      variant: {$ref: "#/$defs/name"}
