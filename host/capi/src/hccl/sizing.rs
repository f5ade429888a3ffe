//! Graph mode's sizing, for the CPU or for the stand-in's chip.

use crate::standin::settings;

oxccl_operators::export_sizing!(
    crate::boundary::exports,
    if settings::is_on() { oxccl_operators::ascend::count_tasks } else { oxccl::raw::count_tasks }
);
