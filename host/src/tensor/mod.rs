//! Calls on the tensors of array libraries, for bindings.
//!
//! The library's own calls take contiguous elements of a type that it has arithmetic for. A tensor
//! may be strided, lazily conjugated or negated, one of a list, complex, or of 8-bit floats, and a
//! sum may be premultiplied. A binding describes each tensor as a [`View`], and passes a
//! [`TensorCall`] to [`OwnedQueue::call_on_tensors`](crate::OwnedQueue::call_on_tensors).
//!
//! Whatever cannot be used where it lies is packed in a copy. That happens when the call's turn
//! comes, so it sees the results of the collectives before it, and the copy is unpacked before the
//! next one begins. A blocking call on tensors that need no copy can be a [`ContiguousCall`], which
//! allocates nothing.

mod blocking;
mod call;
mod float8;
mod operand;
mod scalar;
mod view;
mod widening;

pub use blocking::{InterpreterLock, ViewCall};
pub use call::{ContiguousCall, Operands, Reduction, TensorCall};
pub use operand::Operand;
pub use scalar::ScalarType;
pub use view::View;
