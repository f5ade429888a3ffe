//! Draws who sends to whom at each step.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use oxccl_device::fabric::Notify;
use oxccl_shared::Rank;
use rustc_hash::FxHashMap;
use svg::Node;

use super::picture::{COLOURS, FAINT, INK, LEFT, Panel, RIGHT, RULE, dot, scaled, stroke, text};
use super::rows::{Row, Rows};
use super::{Crossing, Timeline};
use crate::Step;
use crate::task::{Space, Task};

/// The most steps that are drawn, unless there are so many phases that each has only three.
const STEPS: usize = 24;

/// A step, or the replies that end one. Replies do the work of the next phase.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
struct StepId {
    phase: u32,
    step: u32,
    is_reply: bool,
}

/// What happens at one step to the ranks that are shown.
#[derive(Debug, Default)]
struct Column {
    /// By sender, receiver and kind of link.
    bytes: FxHashMap<(Rank, Rank, usize), u64>,
    /// The rows that reduce.
    reducers: BTreeSet<usize>,
}

impl Timeline<'_> {
    /// The steps of the first call's first chunk, and the number of its chunks.
    fn columns(&self, rows: &Rows) -> (BTreeMap<StepId, Column>, u64) {
        let (recording, mut columns, mut chunks) =
            (self.recording, BTreeMap::<StepId, Column>::new(), 1);
        let is_shown = |rank: Rank| rows.rows[rows.of_rank[rank as usize]] == Row::Rank(rank);
        for (first, lane) in recording.lanes() {
            let (rank, end) = (first.rank(), lane.tasks_of(0).end);
            let ends = lane.steps.iter().skip(1).map(|&(index, _)| index).chain([end]);
            for (&(start, step), stop) in
                lane.steps.iter().zip(ends).take_while(|((start, _), _)| *start < end)
            {
                let Some(Step { chunk, phase, step }) = step else { continue };
                chunks = chunks.max(chunk + 1);
                let mut has_reply = false;
                for &task in
                    lane.tasks[start as usize..stop.min(end) as usize].iter().filter(|_| chunk == 0)
                {
                    has_reply |= matches!(task, Task::Take { notify: Notify::Reply(_), .. });
                    let Task::Move(task, rail) = task else { continue };
                    if !lane.moves_data(task) {
                        continue;
                    }
                    if task.sources > 1 && is_shown(rank) {
                        columns
                            .entry(StepId { phase, step, is_reply: false })
                            .or_default()
                            .reducers
                            .insert(rows.of_rank[rank as usize]);
                    }
                    // In shared memory receivers pull, so a write to a peer's memory is a reply.
                    let is_pushed = recording.cluster.chip().is_some()
                        || lane.targets(task).iter().any(|target| target.area == Space::Outgoing);
                    for Crossing { from, to, kind } in recording
                        .crossings(lane, rank, task, rail)
                        .filter(|c| is_shown(c.from) || is_shown(c.to))
                    {
                        let is_reply = has_reply || (from == rank && !is_pushed);
                        let key = StepId { phase: phase + u32::from(is_reply), step, is_reply };
                        *columns
                            .entry(key)
                            .or_default()
                            .bytes
                            .entry((from, to, kind))
                            .or_default() += task.bytes;
                    }
                }
            }
        }
        columns.retain(|_, column| !column.bytes.is_empty());
        (columns, chunks)
    }

    /// Returns the panel's caption.
    pub(super) fn draw_schedule(&self, panel: &mut Panel<'_>) -> String {
        let (columns, chunks) = self.columns(panel.rows);
        let columns: Vec<(StepId, Column)> = columns.into_iter().collect();
        let phases: Vec<&[(StepId, Column)]> =
            columns.chunk_by(|a, b| a.0.phase == b.0.phase).collect();
        // A phase that is too long has its middle steps replaced by one column that counts them.
        let slots = |most: usize| phases.iter().map(|phase| phase.len().min(most)).sum::<usize>();
        let most = (3..=STEPS).rfind(|&most| slots(most) <= STEPS).unwrap_or(3);
        let width = ((RIGHT - LEFT) / slots(most).max(1) as f64).min(320.0);

        let lines = panel.rows.ranks().map(|(row, _)| format!("M{LEFT} {}H{RIGHT}", panel.y(row)));
        let lines = stroke(lines.collect(), RULE, 1.0);
        panel.group.append(lines);
        let (mut x, mut dots) = (LEFT, svg::node::element::Group::new());
        for phase in phases {
            let range = [x, x + width * phase.len().min(most) as f64];
            self.draw_heading(panel, phase[0].0.phase, range);
            let skipped = if phase.len() > most { most - 2..phase.len() - 1 } else { 0..0 };
            for (index, (key, column)) in phase.iter().enumerate() {
                if !skipped.contains(&index) {
                    draw_column(panel, &mut dots, *key, column, [x, x + width]);
                } else if index == skipped.start {
                    let (middle, y) = (x + width / 2.0, (panel.top + panel.bottom()) / 2.0);
                    panel.group.append(text("…", [middle, panel.top - 6.0], "middle", FAINT));
                    for (line, y) in [(&skipped.len().to_string()[..], y - 2.0), ("more", y + 11.0)]
                    {
                        panel
                            .group
                            .append(text(line, [middle, y], "middle", FAINT).set("font-size", 10));
                    }
                } else {
                    continue;
                }
                x += width;
            }
        }
        panel.group.append(dots);
        for (name, y) in [("step", panel.top - 6.0), ("most on one link", panel.bottom() + 16.0)] {
            panel.group.append(text(name, [LEFT - 12.0, y], "end", FAINT));
        }
        if chunks > 1 {
            format!("Schedule of the first of {chunks} chunks")
        } else {
            "Schedule".into()
        }
    }

    fn draw_heading(&self, panel: &mut Panel<'_>, phase: u32, [left, right]: [f64; 2]) {
        let name = self.recording.calls[0].phase_name(phase);
        // Letters are about half as wide as they are high.
        let size = ((right - left - 6.0) / (0.54 * name.len() as f64)).clamp(6.0, 12.0).floor();
        panel.group.append(
            text(&name, [(left + right) / 2.0, panel.top - 29.0], "middle", INK)
                .set("font-size", size),
        );
        panel.group.append(stroke(
            format!("M{:.0} {}H{:.0}", left + 3.0, panel.top - 22.5, right - 3.0),
            INK,
            1.0,
        ));
    }
}

fn draw_column(
    panel: &mut Panel<'_>,
    dots: &mut impl Node,
    key: StepId,
    column: &Column,
    [left, right]: [f64; 2],
) {
    let (rows, middle) = (panel.rows, (left + right) / 2.0);
    let is_gap = |row: usize| matches!(rows.rows[row], Row::Gap(_));
    let arrows: BTreeSet<_> = column
        .bytes
        .keys()
        .map(|&(from, to, kind)| (kind, rows.of_rank[from as usize], rows.of_rank[to as usize]))
        .collect();
    // By whether they lead to ranks that are left out, and by kind of link.
    let mut paths: BTreeMap<(bool, usize), String> = BTreeMap::new();
    for &(kind, from, to) in &arrows {
        let (path, y0, y1) = (
            paths.entry((is_gap(from) || is_gap(to), kind)).or_default(),
            panel.y(from),
            panel.y(to),
        );
        // Rails of one pair lie side by side.
        let shift = if kind == super::SECOND_RAIL { 3.0 } else { 0.0 };
        _ = write!(path, "M{:.0} {}L{:.0} {}", left + 4.0, y0 + shift, right - 4.0, y1 + shift);
    }
    let thickness = if arrows.len() > 4 * rows.rows.len() { 0.7 } else { 1.4 };
    for ((is_cut, kind), path) in paths {
        panel.group.append(
            stroke(path, COLOURS[kind], thickness).set("opacity", if is_cut { 0.3 } else { 0.85 }),
        );
    }
    for row in BTreeSet::from_iter(arrows.iter().map(|arrow| arrow.2).filter(|&row| !is_gap(row))) {
        dots.append(dot([right - 4.0, panel.y(row)], column.reducers.contains(&row)));
    }
    let name = if key.is_reply { "reply".into() } else { key.step.to_string() };
    panel.group.append(text(&name, [middle, panel.top - 6.0], "middle", FAINT));
    let most = column.bytes.values().copied().max().unwrap_or(0);
    let most = scaled(most as f64, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB"]);
    let size = if right - left < 60.0 { 9 } else { 12 };
    panel.group.append(
        text(&most, [middle, panel.bottom() + 16.0], "middle", FAINT).set("font-size", size),
    );
}
