//! Checks of single arguments, with HCCL's statuses.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;
use std::ptr::slice_from_raw_parts_mut;

use oxccl_plan::raw::Call;
use oxccl_plan::{DataType, ReduceOp, Status};
use oxccl_shared::limits::MAX_RANKS;
use strum::VariantArray;

use crate::operators::boundary::{Outcome, Problem};

/// The most elements in a count or a displacement.
const MAX_COUNT: u64 = (1 << 35) - 1;

/// A pointer that must not be null.
#[inline(always)]
pub fn non_null<T>(pointer: *const T, name: &'static str) -> Outcome {
    if pointer.is_null() { Err(Problem::null(Status::Pointer, name)) } else { Ok(()) }
}

/// Where a call puts a result.
///
/// # Safety
///
/// `pointer` is null or valid for writes.
pub unsafe fn out<'a, T>(pointer: *mut T, name: &'static str) -> Outcome<&'a mut MaybeUninit<T>> {
    non_null(pointer, name)?;
    // SAFETY: the caller's promise.
    Ok(unsafe { &mut *pointer.cast() })
}

/// A C string of 1 to `limit` - 1 bytes.
///
/// # Safety
///
/// `pointer` is null or a C string.
pub unsafe fn name<'a>(
    pointer: *const c_char,
    parameter: &'static str,
    limit: usize,
) -> Outcome<&'a str> {
    // SAFETY: a `Str` is such a pointer.
    unsafe { std::mem::transmute::<*const c_char, crate::ffi::Str<'a>>(pointer) }
        .name(parameter, limit)
}

/// `call` as a slow path takes it. HCCL's messages have no tags, so nothing changes. But given a
/// plain copy the compiler lends the original, and loses the constants that the fast path's checks
/// fold with.
#[inline(always)]
pub fn spill(call: Call<'_>) -> Call<'_> {
    Call { tag: 0, ..call }
}

/// A buffer may be null only if it holds nothing.
#[inline(always)]
pub fn buffer(pointer: *const c_void, name: &'static str, is_used: bool) -> Outcome {
    if is_used { non_null(pointer, name) } else { Ok(()) }
}

/// A count or a displacement.
#[inline(always)]
pub fn count(count: u64, name: &'static str) -> Outcome {
    if count > MAX_COUNT {
        return Err(Problem::argument(
            Status::Parameter,
            name,
            count,
            format_args!("at most {MAX_COUNT}"),
        ));
    }
    Ok(())
}

/// A type, which must have arithmetic if the call `reduces`.
#[inline(always)]
pub fn data_type(value: u32, name: &'static str, reduces: bool) -> Outcome<DataType> {
    #[cold]
    fn refuse(
        value: u32,
        found: Option<DataType>,
        name: &'static str,
        reduces: bool,
    ) -> oxccl_plan::Error {
        let allowed = DataType::VARIANTS.iter().filter(|data_type| data_type.is_hccl());
        let allowed = allowed.filter(|data_type| !reduces || data_type.is_reducible());
        let allowed: Vec<_> =
            allowed.map(|&data_type| crate::operators::log::type_name(data_type)).collect();
        let value =
            found.map_or(value.to_string(), |found| crate::operators::log::type_name(found).into());
        Problem::argument(Status::NotSupported, name, value, allowed.join(", "))
    }
    let found = DataType::from_repr(value).filter(|t| t.is_hccl());
    found
        .filter(|found| !reduces || found.is_reducible())
        .ok_or_else(|| refuse(value, found, name, reduces))
}

/// An operator.
#[inline(always)]
pub fn reduce_op(value: u32) -> Outcome<ReduceOp> {
    let refuse = || Problem::argument(Status::NotSupported, "op", value, "sum, prod, max, min");
    ReduceOp::from_repr(value).filter(|op| op.is_hccl()).ok_or_else(refuse)
}

/// One of `size` ranks.
#[inline(always)]
pub fn rank(rank: u32, name: &'static str, size: u32) -> Outcome<usize> {
    if rank >= size {
        return Err(Problem::argument(
            Status::Parameter,
            name,
            rank,
            format_args!("0 to {}", size - 1),
        ));
    }
    Ok(rank as usize)
}

/// A number of ranks.
pub fn size(size: u64, name: &'static str) -> Outcome {
    if !(1..=MAX_RANKS.into()).contains(&size) {
        let expect = format_args!("1 to {MAX_RANKS} ranks");
        return Err(Problem::argument(Status::Parameter, name, size, expect));
    }
    Ok(())
}

/// The memory of `count` elements. Counts have been checked, so this does not overflow.
#[inline(always)]
pub fn memory(pointer: *const c_void, count: u64, data_type: DataType) -> *mut [u8] {
    slice_from_raw_parts_mut(pointer.cast_mut().cast(), (count * data_type.size()) as usize)
}
