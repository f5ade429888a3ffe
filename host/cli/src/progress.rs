//! Signs of life during long work. They go to standard error, and only if that is a terminal.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// How often a thread redraws a bar or spinner between steps.
pub const TICK: Duration = Duration::from_millis(200);

/// A bar for `steps`, which vanishes when it is dropped. Print through its `suspend`.
pub fn bar(steps: usize, unit: &'static str) -> ProgressBar {
    styled(
        ProgressBar::new(steps as u64),
        "{elapsed} {wide_bar} {human_pos}/{human_len} {msg}",
        unit,
    )
}

/// A spinner for `work` that has no steps, which vanishes when it is dropped.
pub fn spinner(work: &'static str) -> ProgressBar {
    let spinner = styled(ProgressBar::no_length(), "{elapsed} {spinner} {msg}", work);
    spinner.enable_steady_tick(TICK);
    spinner
}

fn styled(bar: ProgressBar, template: &str, message: &'static str) -> ProgressBar {
    bar.set_style(ProgressStyle::with_template(template).expect("the template is well formed"));
    bar.set_message(message);
    bar.with_finish(ProgressFinish::AndClear)
}
