"""The stacked LSTM as one `nn.LSTM`: oneDNN's, cuDNN's or ONNX Runtime's fused kernel runs the loop."""

from torch import Tensor, nn

from models.lstm import StackedLSTM


class FusedLSTM(nn.Module):
    def __init__(self, original: StackedLSTM) -> None:
        super().__init__()
        self.lstm = nn.LSTM(original.width, original.width, original.layers)
        self.lstm.load_state_dict(
            {
                f"{name}_l{layer}": tensor
                for layer, cell in enumerate(original.cells)
                for name, tensor in cell.state_dict().items()
            }
        )

    def forward(self, inputs: Tensor) -> Tensor:
        return self.lstm(inputs)[0][-1]


def respell(module: StackedLSTM) -> nn.Module:
    return FusedLSTM(module)
