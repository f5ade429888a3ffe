//! The flight record: every rank's status, as a table.
//!
//! ```text
//!   call 11     barrier: finished by ranks 0, 1, 2
//!   call 12     all_reduce(1024 fp32, sum): begun by ranks 0, 1; not reached by rank 2
//!   ranks 0, 1  waiting for rank 2 in call 12
//!   rank 2      not waiting
//! ```

use std::collections::BTreeSet;

use oxccl_plan::CallSignature;
use oxccl_plan::error::name_ranks;
use oxccl_shared::{Operation, Rank};

use super::status::MessageRecord;
use super::{Awaited, Flow, Roster};

/// How many calls are shown up to the one that the slowest rank is in, and the most shown in all.
const LEADING_CALLS: u64 = 4;
const MAX_CALLS: usize = 12;

impl Roster {
    pub fn flight_record(&self) -> String {
        let silent = self.refresh(self.peers());
        let started: Vec<u64> = (0..self.size()).map(|rank| self.status(rank).started()).collect();
        let slowest = started.iter().copied().min().unwrap_or(0);
        let fastest = started.iter().copied().max().unwrap_or(0);
        let leading = slowest.saturating_sub(LEADING_CALLS - 1)..=slowest.saturating_add(1);
        let sequences: BTreeSet<u64> = leading.chain(started.iter().copied()).collect();
        let sequences = sequences.into_iter().filter(|sequence| (1..=fastest).contains(sequence));

        let mut rows = Vec::new();
        for sequence in sequences.take(MAX_CALLS) {
            rows.extend(self.call_rows(sequence, &started));
        }
        for (state, ranks) in group_by(0..self.size(), |rank| self.state(rank, &silent)) {
            rows.push((name_ranks(&ranks), state));
        }
        rows.extend(self.control.failure().map(|error| ("failure".into(), error.to_string())));
        let width = rows.iter().map(|(key, _)| key.len()).max().unwrap_or(0).min(24);
        let lines: Vec<_> =
            rows.iter().map(|(key, text)| format!("  {key:width$}  {text}")).collect();
        lines.join("\n")
    }

    /// One row for each version that ranks have of collective `sequence`.
    fn call_rows(&self, sequence: u64, started: &[u64]) -> Vec<(String, String)> {
        let (reached, absent): (Vec<Rank>, Vec<Rank>) =
            (0..self.size()).partition(|&rank| started[rank as usize] >= sequence);
        let versions = group_by(reached, |rank| self.status(rank).call(sequence));
        let row = |(call, ranks): (Option<(CallSignature, u64)>, Vec<Rank>)| {
            let (finished, begun): (Vec<Rank>, Vec<Rank>) =
                ranks.into_iter().partition(|&rank| self.status(rank).finished() >= sequence);
            let parts = [("finished", &finished), ("begun", &begun), ("not reached", &absent)];
            let parts: Vec<_> = (parts.iter().filter(|(_, ranks)| !ranks.is_empty()))
                .map(|(stage, ranks)| format!("{stage} by {}", name_ranks(ranks)))
                .collect();
            let call = call.and_then(|(signature, count)| describe(signature, count));
            let call = call.as_deref().unwrap_or("(forgotten)");
            (format!("call {sequence}"), format!("{call}: {}", parts.join("; ")))
        };
        versions.into_iter().map(row).collect()
    }

    fn state(&self, rank: Rank, silent: &[Rank]) -> String {
        let status = self.status(rank);
        let wait = status.wait().map(|Awaited { flow, peer, tag }| match (flow, peer) {
            (Flow::Collectives, _) => format!("rank {peer} in call {}", status.started()),
            (Flow::Outbound, _) => format!("rank {peer} to receive {tag}"),
            (Flow::Inbound, Awaited::ANY) => format!("any rank to send {tag}"),
            (Flow::Inbound, _) => format!("rank {peer} to send {tag}"),
        });
        let fate = self.fate(rank, true).or(silent.contains(&rank).then_some("not answering"));
        let state = match (fate, wait) {
            (Some(fate), Some(wait)) => format!("{fate}, last waiting for {wait}"),
            (Some(fate), None) => fate.into(),
            (None, Some(wait)) => format!("waiting for {wait}"),
            (None, None) => "not waiting".into(),
        };
        let messages: Vec<_> = status.messages().map(describe_message).collect();
        if messages.is_empty() {
            return state;
        }
        format!("{state}; last messages: {}", messages.join(", "))
    }
}

/// `ranks` by their `key`, in the order in which the keys first occur.
fn group_by<K: PartialEq>(
    ranks: impl IntoIterator<Item = Rank>,
    key: impl Fn(Rank) -> K,
) -> Vec<(K, Vec<Rank>)> {
    let mut groups: Vec<(K, Vec<Rank>)> = Vec::new();
    for (key, rank) in ranks.into_iter().map(|rank| (key(rank), rank)) {
        match groups.iter_mut().find(|group| group.0 == key) {
            Some((_, ranks)) => ranks.push(rank),
            None => groups.push((key, vec![rank])),
        }
    }
    groups
}

fn describe(signature: CallSignature, count: u64) -> Option<String> {
    let operation = signature.operation()?;
    let [_, (_, root), (_, data_type), (_, op), ..] = signature.fields(count);
    let shape = operation.shape();
    let elements = if shape.is_uneven() { data_type } else { format!("{count} {data_type}") };
    let op = if shape.reduces { format!(", {op}") } else { String::new() };
    let root = if shape.rooted { format!(", root {root}") } else { String::new() };
    Some(match operation {
        Operation::Barrier => operation.to_string(),
        _ => format!("{operation}({elements}{op}{root})"),
    })
}

fn describe_message(MessageRecord { end, signature, count }: MessageRecord) -> String {
    let [_, _, (_, data_type), ..] = signature.fields(count);
    let Awaited { flow, peer, tag } = end;
    match flow {
        Flow::Outbound => format!("send({count} {data_type}, to {peer}, {tag})"),
        _ => format!("receive({count} {data_type}, from {peer}, {tag})"),
    }
}
