# Settings, models and systems. Override a key with `--config key=value` or `--configfile FILE`.
# workflow/schemas/config.schema.yaml describes every key.
device: auto
threads: all
results: results
build: build
tiny: false
skip: []
largest_batch: 64

seconds: 1.0
time_limit: 40
noise: 0.15
attempts: 3
exclusive: true

models:
  lstm:
    label: LSTM
    about: Stacked LSTM cells in a loop over time
    groups: [paper, loops]
    batches: [1, 64]
  nasrnn:
    label: NASRNN
    about: A searched recurrent cell in one long loop
    groups: [paper]
    batches: [1, 64]
  attention:
    label: Attention
    about: A loop that writes its key and value caches row by row
    groups: [paper, loops]
    batches: [1, 64]
  seq2seq:
    label: Seq2seq
    about: A greedy decoder whose exit depends on its output
    groups: [paper, loops]
    batches: [1, 64]
    options: {corpus: null}
  blockdrop:
    label: BlockDrop
    about: ResNet-32 with a branch around each block
    groups: [paper, branches]
    batches: [1, 64]
  skipnet:
    label: SkipNet
    about: ResNet-101 with branches on its activations
    groups: [paper, branches]
  rae:
    label: RAE
    about: Recursion over a parse tree
    groups: [paper, recursion]
    options: {corpus: null}
  nasrnn_short:
    label: NASRNN, 50 steps
    about: NASRNN cut to a length that can be compiled as a straight line
    source: nasrnn
    groups: [loops]
    options: {steps: 50}

systems:
  eager:
    label: PyTorch eager
    colour: "#bbbbbb"
    groups: [peers]
  torchscript:
    label: TorchScript
    colour: "#ddcc77"
    groups: [peers, traceable]
  torch_compile:
    label: torch.compile
    colour: "#999933"
    groups: [peers]
  jax:
    label: JAX
    colour: "#44aa99"
    groups: [peers, traceable]
    adapter: jax_jit
    format: weights
    ports: jax
  onnxruntime:
    label: ONNX Runtime
    colour: "#88ccee"
    groups: [peers, traceable]
    adapter: onnx_runtime
    format: onnx
    ports: onnx
  openvino:
    label: OpenVINO
    colour: "#aa88cc"
    groups: [peers]
    adapter: open_vino
    format: onnx
    ports: onnx
    devices: [cpu]
  fused_lstm:
    label: nn.LSTM
    colour: "#888888"
    groups: [peers]
    adapter: eager
    ports: library
    models: [lstm]
  fused_lstm_onnx:
    label: nn.LSTM in ORT
    colour: "#4477aa"
    groups: [peers]
    adapter: onnx_runtime
    format: onnx
    ports: library
    models: [lstm]
  base:
    label: Spritz Base
    colour: "#f4a582"
    <<: &spritz {adapter: spritz_program, format: spritz}
    options:
      level: host
      # The same kernels as Spritz, without the optimisations across control flow.
      <<: &kernels_only {optimise: false, fuse: true, winograd: true}
  scheduled:
    label: Scheduled
    colour: "#e0704f"
    <<: *spritz
    options: *kernels_only
  native_recursion:
    label: Native recursion
    colour: "#ec9373"
    <<: [*spritz, &recursion_on_gpu {models: [recursion], devices: [cuda, rocm]}]
    options: {<<: *kernels_only, stack: native}
  global_stack:
    label: Stack in global memory
    colour: "#d6604d"
    <<: [*spritz, *recursion_on_gpu]
    options: {<<: *kernels_only, stack: global}
  shared_stack:
    label: Stack in shared memory
    colour: "#c43c3c"
    <<: [*spritz, *recursion_on_gpu]
    options: {<<: *kernels_only, stack: shared}
  spritz:
    label: Spritz
    colour: "#b2182b"
    groups: [traceable]
    <<: *spritz
