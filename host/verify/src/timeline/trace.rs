//! A timeline in the JSON trace format that Perfetto and Chrome open.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::Timeline;
use super::rows::Rows;
use crate::Step;
use crate::task::{Task, TaskId};

/// The most ranks in a trace, and the most tasks over all of them.
const RANKS: usize = 64;
const TASKS: usize = 100_000;

impl Timeline<'_> {
    /// Writes a process for each rank, a thread for each lane, and a slice for each task that takes
    /// time. It holds the first 100,000 such tasks of about 64 ranks, and says so if there are
    /// more.
    pub fn write_trace(&self, title: &str, out: impl Write) -> io::Result<()> {
        let recording = self.recording;
        let rows = Rows::new(&recording.cluster, recording.root(), RANKS);
        let mut tasks: Vec<_> = rows
            .ranks()
            .flat_map(|(_, rank)| self.tasks(rank))
            .filter(|(_, _, [start, end])| start < end)
            .collect();
        let all = tasks.len();
        tasks.sort_by(|a, b| a.2[0].total_cmp(&b.2[0]));
        tasks.truncate(TASKS);

        let mut events = Vec::new();
        for (row, rank) in rows.ranks() {
            let name = |what, lane, args| json!({"ph": "M", "name": what, "pid": process(rank), "tid": thread(rank, lane), "args": args});
            events.push(name(
                "process_name",
                0,
                json!({"name": format!("rank {rank} (simulated)")}),
            ));
            events.push(name("process_sort_index", 0, json!({"sort_index": row})));
            for lane in 0..recording.programs[rank as usize].lanes.len() as u8 {
                events.push(name("thread_name", lane, json!({"name": format!("thread {lane}")})));
            }
        }
        events.extend(tasks.iter().map(|&(at, task, times)| self.slice(at, task, times)));
        let shown = format!(
            "{} of {} ranks, and the first {} of their {all} tasks",
            rows.ranks().count(),
            recording.cluster.size(),
            tasks.len()
        );
        let about = json!({"title": title, "times": "simulated", "shown": shown});
        let trace = Value::from_iter([
            ("displayTimeUnit", "ns".into()),
            ("otherData", about),
            ("traceEvents", events.into()),
        ]);
        Ok(serde_json::to_writer(out, &trace)?)
    }

    fn slice(&self, at: TaskId, task: Task, times: [f64; 2]) -> Value {
        let (recording, lane) = (self.recording, self.recording.lane(at));
        let name = match task {
            Task::Move(task, rail) => {
                let verb = if task.sources > 1 { "reduce" } else { "copy" };
                let crossing = recording.crossings(lane, at.rank(), task, rail).next();
                crossing.map_or(verb.into(), |crossing| {
                    format!("{verb} over {}", recording.link_name(crossing.kind))
                })
            }
            Task::Record(..) | Task::Post { .. } | Task::Free { .. } => "record".into(),
            _ => "wait".into(),
        };
        // Whole nanoseconds, so that no slice is rounded into the next.
        let [start, end] = times.map(|seconds| (seconds * 1e9).round());
        let mut args = json!({"task": recording.action(at), "call": at.call});
        if let Some(Step { chunk, phase, step }) = lane.step_of(at.index) {
            (args["chunk"], args["phase"], args["step"]) =
                (chunk.into(), phase.into(), step.into());
        }
        let (pid, tid) = (process(at.rank()), thread(at.rank(), at.lane));
        json!({"ph": "X", "name": name, "pid": pid, "tid": tid, "ts": start / 1e3, "dur": (end - start) / 1e3, "args": args})
    }
}

/// Perfetto reads these as Linux does: 0 is the idle task, and no two processes share a thread.
fn process(rank: u32) -> u32 {
    thread(rank, 0)
}

fn thread(rank: u32, lane: u8) -> u32 {
    (rank + 1) * 1000 + u32::from(lane)
}
