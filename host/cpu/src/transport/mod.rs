//! How data crosses between two ranks.

pub(crate) mod shm;
mod stop;
pub(crate) mod tcp;

pub(crate) use stop::{Effort, Stop, Surprise, spin};
