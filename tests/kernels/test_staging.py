import pytest

from spritz.errors import ScheduleError
from spritz.ir import FLOAT32, Type, Var
from spritz.ir.expr import Reduce
from spritz.kernels.access import Slot, read
from spritz.kernels.blocks import initial_nest
from spritz.kernels.lower import lower
from spritz.kernels.nest import Assign, find_block
from spritz.kernels.staging import cache_read, operands
from spritz.kernels.statements import Declare, walk_body
from spritz.kernels.trace import replay
from spritz.kernels.workload import Workload

J, K = Var("j", 6), Var("k", 10)
X, W, Y = (Slot(name, Type(FLOAT32, (size,)), (1,)) for name, size in (("x", 10), ("w", 60), ("y", 6)))
PRODUCT = Reduce("add", (K,), read(X, K) * read(W, K * 6 + J))
NEST = initial_nest(Workload((J,), (), (Assign(Y, (J,), PRODUCT),)), 1)


def test_the_copy_holds_what_one_iteration_needs():
    tiled = [("split", "sum0_k", 4), ("reorder", "sum0_ko", "sum0_ki", "sum0_j")]
    nest = replay(NEST, [*tiled, ("cache_read", "sum0", 0, "sum0_ko", "near")])
    copy, around = find_block(nest, "near")
    assert [loop.var.extent for loop in around] == [3, 4] and len(copy.guards) == 1
    assert [access.source for access in operands(find_block(nest, "sum0")[0])] == [W]
    assert {part.slot.type.size for part, _ in walk_body(lower(nest).body) if isinstance(part, Declare)} == {4, 6}


@pytest.mark.parametrize(("operand", "loop"), [(0, "out_j"), (2, "sum0_j")])
def test_it_refuses_a_loop_elsewhere_and_an_operand_that_is_not_there(operand, loop):
    with pytest.raises(ScheduleError):
        cache_read(NEST, "sum0", operand, loop, "near")
