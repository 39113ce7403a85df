# What is measured and drawn. An experiment is every combination of its models, batches, systems and
# variants; a name in `models` or `systems` may be a group. Experiments share equal measurements.
variants:
  dynamic: {label: ""}
  fixed: {label: dynamic, single_input: true, profile: true}
  traced: {label: traced, single_input: true, profile: true, traced: true}
  run0: {label: 0% run, options: {share: 0.0}}
  run25: {label: 25% run, options: {share: 0.25}}
  run50: {label: 50% run, options: {share: 0.5}}
  run75: {label: 75% run, options: {share: 0.75}}
  run100: {label: nothing skipped, options: {share: 1.0}, profile: true}

experiments:
  figure2:
    title: The cost of control flow in JAX
    models: [seq2seq, blockdrop, rae]
    systems: [jax]
    variants: [traced, fixed]
  figure11:
    title: End-to-end latency at batch 1
    models: [paper]
    systems: [peers, spritz]
    speedups: true
  figure14:
    title: End-to-end latency at batch 1 and 64
    models: [paper]
    batches: [1, 64]
    systems: [peers, base, spritz]
  figure15:
    title: Loops, traced against dynamic
    models: [loops]
    systems: [traceable]
    variants: [traced, fixed]
    kernel_time: true
  figure16:
    title: Branches, with nothing skipped, traced and dynamic
    models: [branches]
    systems: [traceable]
    variants: [run100, traced, fixed]
    kernel_time: true
  figure17:
    title: Latency against the share of blocks that run
    models: [branches]
    systems: [traceable]
    variants: [run0, run25, run50, run75, run100]
    against: share
  figure18:
    title: Recursion, traced against dynamic
    models: [recursion]
    systems: [eager, traceable]
    variants: [traced, fixed]
    kernel_time: true
  figure19:
    title: Where Spritz's speed comes from, at batch 1
    models: [paper]
    systems: [base, scheduled, native_recursion, global_stack, shared_stack, spritz]
    labels: {base: Base, spritz: Optimised and scheduled}
    note: For RAE the optimised schedule is the parallel one, which runs ready calls as a batch.
  figure20:
    title: End-to-end latency at batch 1 on an AMD GPU
    models: [paper]
    systems: [peers, base, spritz]
    speedups: true
    device: rocm

# The paper's figures as ratios of latencies, `slower` over `faster`. Of several systems the fastest counts,
# and of several models the largest ratio. All were taken on a GPU.
claims:
  - claim: Speed-up over the fastest framework or compiler, at most
    paper: 8.2
    experiment: figure14
    slower: {systems: [peers]}
    faster: {systems: [spritz]}
  - claim: NASRNN at batch 64, speed-up over TorchScript
    paper: 4.29
    <<: &nasrnn {experiment: figure14, model: nasrnn, batch: 64, faster: {systems: [spritz]}}
    slower: {systems: [torchscript]}
  - claim: NASRNN at batch 64, speed-up over JAX
    paper: 1.71
    <<: *nasrnn
    slower: {systems: [jax]}
  - claim: NASRNN at batch 64, speed-up over Base
    paper: 2.60
    <<: *nasrnn
    slower: {systems: [base]}
  - claim: Seq2seq in JAX, dynamic over traced
    paper: 1.07
    <<: &overhead {experiment: figure2, slower: {variant: fixed}, faster: {variant: traced}}
    model: seq2seq
  - claim: BlockDrop in JAX, dynamic over traced
    paper: 1.54
    <<: *overhead
    model: blockdrop
  - claim: RAE in JAX, dynamic over traced
    paper: 56.2
    <<: *overhead
    model: rae
