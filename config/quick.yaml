# Every figure in under ten minutes: full-size models at batch 1, without the slowest models and peers.
results: results/quick
build: build/quick
largest_batch: 1
skip: [skipnet, suite, torch_compile, openvino, run25, run75]
seconds: 0.3
time_limit: 15
attempts: 1
experiments:
  # A traced LSTM is 640 cells to compile.
  figure15: {models: [nasrnn_short, attention, seq2seq]}
