# The second suite. The `held_out` half is for judging the compiler, not for working on it.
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
    groups: [suite, held_out]
  suppression:
    label: Box suppression
    about: Greedy choice among overlapping boxes
    source: suite.suppression
    groups: [suite, held_out]
  adaptive_ode:
    label: Adaptive ODE
    about: Very small steps that are accepted or halved
    source: suite.adaptive_ode
    groups: [suite, held_out]
  tree_lstm:
    label: Tree-LSTM
    about: Recursion with two results
    source: suite.tree_lstm
    groups: [suite, held_out]
  selective_scan:
    label: Selective scan
    about: A long elementwise recurrence whose outputs are stacked
    source: suite.selective_scan
    groups: [suite, held_out]
  components:
    label: Union-find
    about: Scalar loops that follow pointers
    source: suite.components
    groups: [suite, held_out]

experiments:
  suite:
    title: Other control-flow programs, at awkward sizes
    models: [suite]
    systems: [peers, spritz]
    speedups: true
