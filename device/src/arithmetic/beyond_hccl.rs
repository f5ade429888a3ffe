//! The types and operators that HCCL lacks. Only a fabric with fused moves, the CPU's, has them.

use oxccl_shared::{Algorithm, Capabilities, DataType, OpParam, ReduceOp, Status};

use super::element::{Bf16, F16};
use super::{Instantiate, Number, Operator, instantiate, operators};

operators!(And => and, Or => or, Xor => xor);

struct Avg;

impl Operator for Avg {
    #[inline(always)]
    fn apply<N: Number>(left: N, right: N) -> N {
        left.sum(right)
    }

    #[inline(always)]
    fn finish<N: Number>(sum: N, operands: usize) -> N {
        sum.share(operands)
    }
}

/// What `I` makes for any type, and any operator that [takes](ReduceOp::takes) it.
pub fn instantiate_all<I: Instantiate>(data_type: DataType, op: ReduceOp) -> Option<I::Output> {
    use DataType::{Bool, Fp16, Fp32, Fp64};
    use ReduceOp::{BitAnd, BitOr, BitXor, Max, Min, Prod, Sum};
    Some(match (op, data_type) {
        _ if !op.takes(data_type) => return None,
        // Bitwise operators do not depend on the element's width, so the code for bytes serves all.
        (BitAnd, _) | (Prod | Min, Bool) => I::instantiate::<u8, And>(),
        (BitOr, _) | (Sum | Max, Bool) => I::instantiate::<u8, Or>(),
        (BitXor, _) => I::instantiate::<u8, Xor>(),
        (ReduceOp::Avg, Fp16) => I::instantiate::<F16, Avg>(),
        (ReduceOp::Avg, DataType::Bf16) => I::instantiate::<Bf16, Avg>(),
        (ReduceOp::Avg, Fp32) => I::instantiate::<f32, Avg>(),
        (ReduceOp::Avg, Fp64) => I::instantiate::<f64, Avg>(),
        _ => return instantiate::<I>(data_type, op),
    })
}

/// Refuses a call whose arithmetic a fabric with `capabilities` cannot do on its route.
pub(crate) fn check(param: &OpParam, capabilities: Capabilities) -> Result<(), Status> {
    let OpParam { data_type, reduce_op: op, ref route, .. } = *param;
    if data_type.is_hccl() && op.is_hccl() {
        return Ok(());
    }
    let is_strict = route.sizes[0] == param.rank_size
        && route.groups == 0
        && Algorithm::MESHES.contains(&route.algorithms[0]);
    let can_reduce = op.takes(data_type) && (is_strict || !op.needs_strict_order());
    let is_possible = capabilities.contains(Capabilities::FUSED)
        && (can_reduce || !param.operation.shape().reduces);
    if is_possible { Ok(()) } else { Err(Status::NotSupported) }
}
