//! Checks of single arguments, with HCCL's statuses.

use oxccl_plan::raw::Call;
use oxccl_plan::{DataType, Error, ReduceOp, Result, Status};
use oxccl_shared::limits::MAX_RANKS;
use strum::VariantArray;

use crate::ffi::report;

/// A pointer that must not be null.
#[inline(always)]
pub fn non_null<T>(pointer: *const T, name: &'static str) -> Result<()> {
    if pointer.is_null() { Err(report::null(name)) } else { Ok(()) }
}

/// A copy of `call` for a slow path to borrow. Given a plain copy, the compiler would pass the
/// original's address, and lose the constants that the fast path's checks fold with. HCCL's
/// messages have no tags, so clearing the tag changes nothing else.
#[inline(always)]
pub fn spill(call: Call<'_>) -> Call<'_> {
    Call { tag: 0, ..call }
}

/// A type, which must have arithmetic if the call `reduces`.
#[inline(always)]
pub fn data_type(value: u32, name: &'static str, reduces: bool) -> Result<DataType> {
    #[cold]
    fn refuse(value: u32, found: Option<DataType>, name: &'static str, reduces: bool) -> Error {
        let allowed = DataType::VARIANTS.iter().filter(|data_type| data_type.is_hccl());
        let allowed = allowed.filter(|data_type| !reduces || data_type.is_reducible());
        let allowed: Vec<_> = allowed.map(|&data_type| super::log::type_name(data_type)).collect();
        let value = found.map_or(value.to_string(), |found| super::log::type_name(found).into());
        report::invalid(Status::NotSupported, name, value, allowed.join(", "))
    }
    let found = DataType::from_repr(value).filter(|t| t.is_hccl());
    found
        .filter(|found| !reduces || found.is_reducible())
        .ok_or_else(|| refuse(value, found, name, reduces))
}

/// An operator.
#[inline(always)]
pub fn reduce_op(value: u32) -> Result<ReduceOp> {
    let refuse = || report::invalid(Status::NotSupported, "op", value, "sum, prod, max, min");
    ReduceOp::from_repr(value).filter(|op| op.is_hccl()).ok_or_else(refuse)
}

/// One of `size` ranks.
#[inline(always)]
pub fn rank(rank: u32, name: &'static str, size: u32) -> Result<usize> {
    if rank >= size {
        let expect = format_args!("0 to {}", size - 1);
        return Err(report::invalid(Status::Parameter, name, rank, expect));
    }
    Ok(rank as usize)
}

/// A number of ranks.
pub fn size(size: u64, name: &'static str) -> Result<()> {
    if !(1..=MAX_RANKS.into()).contains(&size) {
        let expect = format_args!("1 to {MAX_RANKS} ranks");
        return Err(report::invalid(Status::Parameter, name, size, expect));
    }
    Ok(())
}
