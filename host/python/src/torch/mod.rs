//! The Rust half of the `torch.distributed` backend.
//!
//! PyTorch has no stable interface for backends, so a thin C++ adapter is compiled for the PyTorch
//! that is installed. It describes each call in [`records`], and passes them to [`exports`].

mod exports;
mod failure;
mod group;
mod records;
mod request;
mod store;

pub use failure::raise_torch_failure;
