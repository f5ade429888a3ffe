//! Graph mode's sizing, for the CPU or for the stand-in's chip.

use crate::standin::settings;

oxccl_hccl::export_sizing!(
    crate::boundary::exports,
    if settings::is_on() {
        oxccl_hccl::operators::ascend::count_tasks
    } else {
        oxccl::raw::count_tasks
    }
);
