//! Draws what each rank is doing over time.

use std::fmt::Write;

use svg::Node;

use super::Timeline;
use super::picture::{
    COLOURS, COPY, FAINT, LEFT, Panel, REDUCE, RIGHT, RULE, duration, stroke, text,
};
use crate::task::Task;

/// Time is cut into a column a pixel, so the drawing does not grow with the tasks.
const PIXELS: usize = (RIGHT - LEFT) as usize;

/// Where a rank's threads do several things at once, the row is shared between the first two.
const PRECEDENCE: [usize; COLOURS.len()] = [2, 1, 3, 0, REDUCE, COPY];

impl Timeline<'_> {
    /// Returns the colours that it used.
    pub(super) fn draw_gantt(&self, panel: &mut Panel<'_>) -> [bool; COLOURS.len()] {
        self.draw_axis(panel);
        let mut paths: [String; COLOURS.len()] = Default::default();
        for (row, rank) in panel.rows.ranks() {
            let busy = self.busy(rank);
            for half in 0..2 {
                let colour = |shares: &[f64; COLOURS.len()]| {
                    let most = shares.iter().copied().fold(0.0, f64::max).min(1.0);
                    let mut active = PRECEDENCE
                        .into_iter()
                        .filter(|&colour| most > 0.0 && shares[colour] > 0.5 * most);
                    let first = active.next();
                    active.next().filter(|_| half == 1).or(first)
                };
                let (mut x, y) = (LEFT, panel.y(row) + 5.0 * half as f64 - 2.5);
                for run in busy.chunk_by(|a, b| colour(a) == colour(b)) {
                    if let Some(colour) = colour(&run[0]) {
                        _ = write!(paths[colour], "M{x} {y}h{}", run.len());
                    }
                    x += run.len() as f64;
                }
            }
        }
        let is_used = paths.each_ref().map(|path| !path.is_empty());
        for (path, colour) in paths.into_iter().zip(COLOURS).filter(|(path, _)| !path.is_empty()) {
            panel.group.append(stroke(path, colour, 5.0));
        }
        is_used
    }

    /// By pixel and colour: the share of that time for which `rank` is doing such a move.
    fn busy(&self, rank: u32) -> Vec<[f64; COLOURS.len()]> {
        let mut busy = vec![[0.0; COLOURS.len()]; PIXELS];
        for (at, task, times) in self.tasks(rank) {
            let Task::Move(task, rail) = task else { continue };
            let farthest = self
                .recording
                .crossings(self.recording.lane(at), rank, task, rail)
                .map(|crossing| crossing.kind)
                .max();
            let colour = farthest.unwrap_or(if task.sources > 1 { REDUCE } else { COPY });
            let [start, end] = times.map(|seconds| seconds / self.seconds * PIXELS as f64);
            for (pixel, shares) in
                busy.iter_mut().enumerate().take(end.ceil() as usize).skip(start as usize)
            {
                shares[colour] += end.min(pixel as f64 + 1.0) - start.max(pixel as f64);
            }
        }
        busy
    }

    fn draw_axis(&self, panel: &mut Panel<'_>) {
        let decade = 10f64.powf((self.seconds / 10.0).log10().floor());
        let Some(tick) = [1.0, 2.0, 5.0, 10.0]
            .map(|factor| factor * decade)
            .into_iter()
            .find(|tick| self.seconds / tick <= 10.0)
        else {
            return;
        };
        for time in
            (0..=10).map(|index| f64::from(index) * tick).take_while(|&time| time <= self.seconds)
        {
            let (x, bottom) =
                ((LEFT + time / self.seconds * PIXELS as f64).round(), panel.bottom());
            panel.group.append(stroke(format!("M{x} {}V{}", panel.top, bottom + 4.0), RULE, 1.0));
            let label = if time > 0.0 { duration(time) } else { "0".into() };
            panel.group.append(text(&label, [x, bottom + 18.0], "middle", FAINT));
        }
    }
}
