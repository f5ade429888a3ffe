//! Everything of Huawei's interface: its rank tables, and with the feature `ascend`, its operators
//! and the platform that runs them on a card.

#[cfg(feature = "ascend")]
pub mod ascend;
#[cfg(feature = "ascend")]
pub mod operators;
pub mod rank_table;
