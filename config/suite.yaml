# The second suite. The `held_out` group is for judging the compiler, not for working on it.
models:
  tagger:
    label: Tagger
    about: Two gated recurrences over a length that is an input
    source: suite.tagger
    groups: [suite, practice]
  edit_distance:
    label: Edit distance
    about: Nested loops of integer logic
    source: suite.edit_distance
    groups: [suite, practice]
  kepler:
    label: Kepler
    about: Elementwise Newton steps until they converge
    source: suite.kepler
    groups: [suite, practice]
  viterbi:
    label: Viterbi
    about: Maxima forwards and pointers backwards
    source: suite.viterbi
    groups: [suite, practice]
  early_exit:
    label: Early exit
    about: A token mixer repeated until it is confident
    source: suite.early_exit
    groups: [suite, practice]
  reservoir:
    label: Reservoir
    about: A recurrence with 20 MB of weights
    source: suite.reservoir
    groups: [suite, practice]
  conjugate_gradient:
    label: Conjugate gradients
    about: Products and sums until the residual is small
    source: suite.conjugate_gradient
    groups: [suite, practice]
  suppression:
    label: Box suppression
    about: Greedy choice among overlapping boxes
    source: suite.suppression
    groups: [suite, practice]
  adaptive_ode:
    label: Adaptive ODE
    about: Very small steps that are accepted or halved
    source: suite.adaptive_ode
    groups: [suite, practice]
  tree_lstm:
    label: Tree-LSTM
    about: Recursion with two results
    source: suite.tree_lstm
    groups: [suite, practice]
  selective_scan:
    label: Selective scan
    about: A long elementwise recurrence whose outputs are stacked
    source: suite.selective_scan
    groups: [suite, practice]
  components:
    label: Union-find
    about: Scalar loops that follow pointers
    source: suite.components
    groups: [suite, practice]
  forest:
    label: Tree cascade
    about: Scalar comparisons until a score is clear
    source: suite.forest
    groups: [suite, held_out]
  denoiser:
    label: Denoiser
    about: An elementwise stencil until the image settles
    source: suite.denoiser
    groups: [suite, held_out]
  glimpses:
    label: Glimpses
    about: Convolutions on patches that the network chooses
    source: suite.glimpses
    groups: [suite, held_out]
  shift_reduce:
    label: Shift-reduce parser
    about: A very small network that drives a stack
    source: suite.shift_reduce
    groups: [suite, held_out]
  speculation:
    label: Speculative decoding
    about: A small model drafts and a large one checks
    source: suite.speculation
    groups: [suite, held_out]
  episodic_memory:
    label: Episodic memory
    about: Reads by content, and a branch on what to store
    source: suite.episodic_memory
    groups: [suite, held_out]

experiments:
  suite:
    title: Other control-flow programs, at awkward sizes
    models: [suite]
    systems: [peers, spritz]
    speedups: true
