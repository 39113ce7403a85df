# Every rule on a few toy-sized models, for testing the workflow. The timings mean nothing.
results: results/tiny
build: build/tiny
tiny: true
threads: 1
largest_batch: 1
skip:
  [lstm, nasrnn, nasrnn_short, attention, skipnet, suite,
   eager, torchscript, torch_compile, onnxruntime, openvino, base, scheduled,
   run0, run25, run50, run75]
seconds: 0.02
time_limit: 120
attempts: 1
exclusive: false
