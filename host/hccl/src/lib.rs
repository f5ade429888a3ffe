//! Everything of Huawei's interface: its rank tables, the boundary with C, and with the feature
//! `ascend`, its operators and the code that runs them on a card.

#[cfg(feature = "ascend")]
pub mod ascend;
pub mod ffi;
#[cfg(feature = "ascend")]
pub mod operators;
pub mod rank_table;

pub use oxccl_plan::{Error, Result, Status};
