//! The older names of [`ffi::report`](crate::ffi::report)'s functions, until their callers have moved.

#![allow(missing_docs, clippy::new_ret_no_self)]

use std::fmt::Display;

use oxccl_plan::Error;

pub use crate::ffi::lock;
use crate::ffi::report;
pub use crate::ffi::report::{log, set_recent, take_recent};

pub type Outcome<T = ()> = Result<T, Error>;

#[derive(Debug)]
pub enum Problem {}

impl Problem {
    pub fn argument(
        status: impl Into<u32>,
        name: &'static str,
        value: impl Display,
        expect: impl Display,
    ) -> Error {
        report::invalid(status, name, value, expect)
    }

    pub fn null(status: impl Into<u32>, name: &'static str) -> Error {
        report::null(name).with_status(status)
    }

    pub fn new(status: impl Into<u32>, text: impl Display) -> Error {
        report::error(status, text)
    }

    pub fn silent(status: impl Into<u32>) -> Error {
        report::silent(status)
    }
}
